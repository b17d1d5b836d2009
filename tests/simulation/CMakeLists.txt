# This is a program of its own, since it replaces OpenSSL's randomness and is worth optimising.
culvert_test(culvert_proxy culvert_test_simulation)
target_compile_options(simulation_test PRIVATE "$<$<CONFIG:Release>:-O1>")
