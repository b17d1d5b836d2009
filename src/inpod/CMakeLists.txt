culvert_library(PUBLIC culvert_base PRIVATE PkgConfig::MNL)
