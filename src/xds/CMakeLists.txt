culvert_library(
  PUBLIC culvert_control culvert_mesh
  PRIVATE Boost::headers culvert_proto_authorization culvert_proto_discovery)
