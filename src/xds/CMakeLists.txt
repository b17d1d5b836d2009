culvert_library(xds
  SOURCES address_resource.cc client.cc demands.cc entry_count.cc policy_resource.cc request.cc
          response.cc subscription.cc
  PUBLIC culvert_control culvert_mesh
  PRIVATE Boost::headers culvert_proto_authorization culvert_proto_discovery)

include(local.cmake)
