culvert_test(proxy
  SOURCES placement_test.cc protocols_test.cc relay_test.cc simulation_test.cc
  LIBRARIES culvert_proxy culvert_test_simulation)
