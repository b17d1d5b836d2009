culvert_library(
  PUBLIC culvert_tls_handshake
  PRIVATE Boost::headers PkgConfig::GRPC PkgConfig::PROTOBUF)
