culvert_library(settings
  SOURCES environment.cc memory_budget.cc proxy_config.cc settings.cc settings_control_plane.cc
          settings_data_plane.cc values.cc worker_count.cc
  PUBLIC culvert_base
  PRIVATE culvert_control culvert_tls yaml-cpp)

culvert_library(app
  SOURCES application.cc application_pages.cc arguments.cc certificates.cc check_command.cc
          checks.cc command_line.cc control_thread.cc mesh_source.cc outline.cc pod_listeners.cc
          pods.cc proxy_command.cc query_commands.cc redirect_command.cc redirection.cc
          reload_command.cc servers.cc settings_json.cc status.cc succession.cc xds_metrics.cc
  PUBLIC culvert_settings
  PRIVATE culvert_admin culvert_control culvert_handover culvert_identity culvert_io
          culvert_local_config
          culvert_profiles culvert_proxy culvert_telemetry culvert_views culvert_xds culvert_zds
          Boost::headers nlohmann_json::nlohmann_json OpenSSL::Crypto)
target_sources(culvert_app PRIVATE confinement.cc crash_report.cc)
pkg_check_modules(SYMBOLIZE REQUIRED IMPORTED_TARGET absl_symbolize)
target_link_libraries(culvert_app PRIVATE PkgConfig::SYMBOLIZE)
target_compile_definitions(culvert_app PRIVATE CULVERT_VERSION="${PROJECT_VERSION}"
                                               CULVERT_BUILD_TYPE="$<LOWER_CASE:$<CONFIG>>")

add_executable(culvert main.cc)
target_compile_options(culvert PRIVATE ${CULVERT_WARNINGS})
target_link_libraries(culvert PRIVATE culvert_app)
set_target_properties(culvert PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The sanitizers bring an allocator of their own.
if(NOT CULVERT_SANITIZE)
  pkg_check_modules(JEMALLOC REQUIRED IMPORTED_TARGET jemalloc)
  target_sources(culvert PRIVATE allocator.cc)
  target_link_libraries(culvert PRIVATE PkgConfig::JEMALLOC)
endif()

if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT CULVERT_SANITIZE)
  add_custom_command(TARGET culvert POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -DREADELF=${CMAKE_READELF} -DPROGRAM=$<TARGET_FILE:culvert>
            -P ${PROJECT_SOURCE_DIR}/cmake/CheckHardening.cmake)
endif()
