culvert_library(
  PUBLIC culvert_admin
  PRIVATE culvert_control culvert_proto_profile PkgConfig::SYMBOLIZE)
