# Each target is the file <name>.cc, with its inputs in corpus/<name>/.
set(libraries
  culvert_admin culvert_admin_views culvert_handover culvert_inpod_zds culvert_proto_discovery
  culvert_proto_zds culvert_test_simulation culvert_xds culvert_xds_local)

if(CMAKE_BUILD_TYPE STREQUAL "Fuzz")
  file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cc)
  list(REMOVE_ITEM sources replay_test.cc)
  add_executable(fuzzer ${sources})
  target_link_libraries(fuzzer PRIVATE ${libraries})
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
else()
  culvert_test(${libraries} EXCEPT libfuzzer.cc)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/corpus ${CMAKE_CURRENT_BINARY_DIR}/corpus SYMBOLIC)
endif()
