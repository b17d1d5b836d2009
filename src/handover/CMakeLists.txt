culvert_library(PUBLIC culvert_proxy PRIVATE culvert_proto_handover OpenSSL::Crypto)
