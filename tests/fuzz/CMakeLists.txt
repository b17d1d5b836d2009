# Each target is the file <name>.cc, with its inputs in corpus/<name>/.
set(targets
  admin
  dns
  handover
  headers
  http2
  proxy_header
  socks5
  tls_records
  xds
  yaml
  zds
)
list(TRANSFORM targets APPEND .cc)
set(sources ${targets} mesh_checks.cc target.cc)
set(libraries
  culvert_admin culvert_handover culvert_local_config culvert_proto_discovery culvert_proto_zds
  culvert_test_simulation culvert_views culvert_xds culvert_zds nlohmann_json::nlohmann_json)

if(CMAKE_BUILD_TYPE STREQUAL "Fuzz")
  add_executable(fuzzer ${sources} libfuzzer.cc)
  target_link_libraries(fuzzer PRIVATE ${libraries})
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
else()
  culvert_test(fuzz SOURCES ${sources} replay_test.cc LIBRARIES ${libraries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/corpus ${CMAKE_CURRENT_BINARY_DIR}/corpus SYMBOLIC)
endif()
