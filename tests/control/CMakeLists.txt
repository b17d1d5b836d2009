culvert_test(control
  SOURCES channel_test.cc files_test.cc grpc_server.cc
  LIBRARIES culvert_control culvert_control_support culvert_test_support PkgConfig::GRPC)

# For the tests of every folder that runs on the control thread.
culvert_library(control_support SOURCES event_loop.cc PUBLIC culvert_control PRIVATE Boost::headers)
target_include_directories(culvert_control_support PUBLIC ${PROJECT_SOURCE_DIR})
