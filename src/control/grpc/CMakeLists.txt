culvert_library(
  PUBLIC culvert_control
  PRIVATE Boost::headers OpenSSL::SSL PkgConfig::GRPC PkgConfig::PROTOBUF)
