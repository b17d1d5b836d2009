culvert_library(identity
  SOURCES istio_ca.cc manager.cc
  PUBLIC culvert_control culvert_tls
  PRIVATE culvert_proto_ca)
