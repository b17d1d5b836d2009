find_package(benchmark REQUIRED CONFIG)

add_executable(culvert_load
  load/bare_tunnel.cc load/bulk_client.cc load/delay_line.cc load/main.cc load/poller.cc
  load/relay.cc load/servers.cc load/sockets.cc load/stopwatch.cc load/trip_client.cc)
target_include_directories(culvert_load PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(culvert_load PRIVATE ${CULVERT_WARNINGS})
target_link_libraries(culvert_load PRIVATE culvert_io culvert_tls)

file(GLOB micro_benchmarks CONFIGURE_DEPENDS micro/*.cc)
add_executable(culvert_microbench ${micro_benchmarks}
  ${PROJECT_SOURCE_DIR}/tests/support/test_pki.cc)
target_include_directories(culvert_microbench PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(culvert_microbench PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(culvert_microbench PRIVATE culvert_hbone culvert_mesh benchmark::benchmark_main)

# Keeps the driver and the load generator working. They check every byte; the figures mean nothing.
if(CULVERT_BUILD_TESTS)
  add_test(NAME e2e.bench
           COMMAND ${CULVERT_PYTHON} -m bench.run --proxy=$<TARGET_FILE:culvert>
                   --load=$<TARGET_FILE:culvert_load> --only=bulk-16,trips-64,connect
                   --without=epoll,haproxy --rounds=1 --seconds=0.05
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(e2e.bench PROPERTIES LABELS e2e RUN_SERIAL ON TIMEOUT 300)
endif()
