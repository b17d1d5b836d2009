culvert_library(settings
  SOURCES environment.cc proxy_config.cc settings.cc settings_control_plane.cc
          settings_data_plane.cc values.cc worker_count.cc
  PUBLIC culvert_base
  PRIVATE culvert_control culvert_tls yaml-cpp)

culvert_library(app
  SOURCES application.cc certificates.cc command_line.cc control_thread.cc mesh_source.cc pods.cc
          proxy_command.cc redirect_command.cc redirection.cc servers.cc xds_metrics.cc
  PUBLIC culvert_settings
  PRIVATE culvert_admin culvert_control culvert_identity culvert_local_config culvert_proxy
          culvert_telemetry culvert_xds culvert_zds Boost::headers)
target_compile_definitions(culvert_app PRIVATE CULVERT_VERSION="${PROJECT_VERSION}")

add_executable(culvert main.cc)
target_compile_options(culvert PRIVATE ${CULVERT_WARNINGS})
target_link_libraries(culvert PRIVATE culvert_app)
set_target_properties(culvert PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
