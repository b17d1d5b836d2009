# Apart from the xDS client, so that reading a file needs neither gRPC nor protobuf.
culvert_library(local_config
  SOURCES local_config.cc local_fields.cc local_records.cc local_source.cc local_yaml.cc
  PUBLIC culvert_mesh culvert_control
  PRIVATE yaml-cpp)
