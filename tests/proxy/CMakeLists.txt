culvert_test(proxy
  SOURCES placement_test.cc pod_account_test.cc protocols_test.cc relay_test.cc
  LIBRARIES culvert_proxy culvert_test_simulation)

# A program of its own, since it replaces OpenSSL's randomness, and is worth optimising.
culvert_test(simulation
  SOURCES simulation_test.cc
  LIBRARIES culvert_proxy culvert_test_simulation)
target_compile_options(simulation_test PRIVATE "$<$<CONFIG:Release>:-O1>")
