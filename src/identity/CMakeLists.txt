culvert_library(identity
  SOURCES istio_ca.cc manager.cc material.cc pem_files.cc revocation_watch.cc spire.cc
          spire_feed.cc
          wiping_allocator.cc
  PUBLIC culvert_control culvert_tls
  PRIVATE culvert_proto_ca culvert_proto_spire OpenSSL::Crypto)
