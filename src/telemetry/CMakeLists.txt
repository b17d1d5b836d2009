culvert_library(PUBLIC culvert_mesh PkgConfig::PROMETHEUS)
