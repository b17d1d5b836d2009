culvert_test(io SOURCES engine_test.cc loop_test.cc splice_pipe_test.cc watchdog_test.cc
  LIBRARIES culvert_test_simulation)
