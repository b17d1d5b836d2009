culvert_library(PUBLIC culvert_base PRIVATE Boost::headers ZLIB::ZLIB)
