culvert_library(mesh
  SOURCES authorization.cc balancer.cc endpoint_index.cc inbound.cc interned.cc local_records.cc
          model.cc normalize.cc outbound.cc ownership.cc service_addresses.cc snapshot.cc store.cc
          waypoints.cc
  PUBLIC culvert_base
  PRIVATE Boost::headers)
