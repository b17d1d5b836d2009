culvert_library(handover
  SOURCES codec.cc conversation.cc directory.cc giver.cc link.cc parcel_codec.cc service.cc
          statistics.cc taker.cc
  PUBLIC culvert_proxy
  PRIVATE culvert_proto_handover OpenSSL::Crypto)
