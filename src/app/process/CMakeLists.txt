culvert_library(PUBLIC culvert_config PRIVATE PkgConfig::SYMBOLIZE EXCEPT allocator.cc)
