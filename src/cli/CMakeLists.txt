culvert_library(
  PUBLIC culvert_app culvert_machine
  PRIVATE culvert_admin_http culvert_admin_views culvert_app_process culvert_identity
          culvert_xds_local Boost::headers CLI11::CLI11 OpenSSL::Crypto
  EXCEPT main.cc)
# CLI11 is slow to compile, so an edit to a command should not compile it again.
set_source_files_properties(command_line.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(culvert main.cc)
target_compile_options(culvert PRIVATE ${CULVERT_WARNINGS})
target_link_libraries(culvert PRIVATE culvert_cli)
set_target_properties(culvert PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The sanitizers bring an allocator of their own.
if(NOT CULVERT_SANITIZE)
  pkg_check_modules(JEMALLOC REQUIRED IMPORTED_TARGET jemalloc)
  target_sources(culvert PRIVATE ../app/process/allocator.cc)
  target_link_libraries(culvert PRIVATE PkgConfig::JEMALLOC)
endif()

if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT CULVERT_SANITIZE)
  add_custom_command(TARGET culvert POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -DREADELF=${CMAKE_READELF} -DPROGRAM=$<TARGET_FILE:culvert>
            -P ${PROJECT_SOURCE_DIR}/cmake/CheckHardening.cmake)
endif()
