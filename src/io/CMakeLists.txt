culvert_library(PUBLIC culvert_base Boost::headers PRIVATE PkgConfig::URING)
