culvert_test(identity
  SOURCES manager_test.cc sources_test.cc
  LIBRARIES culvert_identity culvert_control_support culvert_test_support culvert_proto_ca
            culvert_proto_spire OpenSSL::Crypto)
