culvert_test(xds
  SOURCES client_test.cc resources_test.cc
  LIBRARIES culvert_xds culvert_proto_authorization culvert_proto_discovery)

include(local.cmake)
