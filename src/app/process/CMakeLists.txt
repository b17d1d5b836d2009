culvert_library(PUBLIC culvert_config PRIVATE PkgConfig::CAP PkgConfig::SYMBOLIZE EXCEPT allocator.cc)
