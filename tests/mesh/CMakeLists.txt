culvert_test(mesh
  SOURCES authorization_test.cc inbound_test.cc outbound_model_test.cc outbound_test.cc
          ownership_test.cc store_model_test.cc store_test.cc
  LIBRARIES culvert_mesh)
