culvert_library(PUBLIC culvert_config PRIVATE culvert_machine PkgConfig::CAP PkgConfig::SYMBOLIZE EXCEPT allocator.cc)
