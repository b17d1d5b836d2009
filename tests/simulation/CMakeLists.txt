# This is a program of its own, since it replaces OpenSSL's randomness and is worth optimising.
culvert_test(culvert_handover culvert_test_simulation OpenSSL::Crypto)
target_compile_options(simulation_test PRIVATE "$<$<CONFIG:Release>:-O1>")
# environment.cc and crypto.cc intercept these two calls.
target_link_options(simulation_test PRIVATE LINKER:--wrap=close LINKER:--wrap=EVP_CipherInit_ex2)
