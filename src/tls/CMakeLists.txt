culvert_library(tls
  SOURCES alert.cc certificate.cc credentials.cc handshake_library.cc libssl_connection.cc
          openssl.cc path.cc peer.cc policy.cc policy_constraints.cc private_key.cc
          record_buffer.cc record_reader.cc record_writer.cc revocation.cc session.cc
          signature_memo.cc traffic_key.cc verify.cc
  PUBLIC culvert_base OpenSSL::SSL OpenSSL::Crypto)
