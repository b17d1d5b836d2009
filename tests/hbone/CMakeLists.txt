culvert_test(hbone
  SOURCES headers_test.cc limits_test.cc refusal_test.cc response_test.cc retirement_test.cc
          revocation_signature_test.cc trust_test.cc tunnel_test.cc
  LIBRARIES culvert_hbone culvert_test_simulation)
