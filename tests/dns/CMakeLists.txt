culvert_test(dns
  SOURCES forwarding_test.cc harness.cc lookup_test.cc mesh_names_test.cc name_ownership_test.cc
          relaying_test.cc serving_test.cc
  LIBRARIES culvert_dns PkgConfig::LDNS)
