culvert_test(tls
  SOURCES credentials_test.cc handshake_library_test.cc handshake_test.cc libssl_peer.cc
          path_test.cc record_test.cc session_state_test.cc session_test.cc
  LIBRARIES culvert_test_support)
