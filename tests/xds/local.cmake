culvert_test(local_config
  SOURCES local_config_test.cc local_source_test.cc
  LIBRARIES culvert_local_config Boost::headers)
target_compile_definitions(local_config_test PRIVATE EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
