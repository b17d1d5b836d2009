culvert_library(PUBLIC culvert_base OpenSSL::SSL OpenSSL::Crypto)
