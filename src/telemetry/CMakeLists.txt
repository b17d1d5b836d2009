culvert_library(PUBLIC culvert_mesh PRIVATE PkgConfig::PROMETHEUS)
