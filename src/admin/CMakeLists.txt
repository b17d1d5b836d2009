find_package(ZLIB REQUIRED)
pkg_check_modules(SYMBOLIZE REQUIRED IMPORTED_TARGET absl_symbolize)

culvert_library(admin
  SOURCES gzip.cc http.cc http_server.cc pages.cc
  PUBLIC culvert_base
  PRIVATE culvert_telemetry Boost::headers ZLIB::ZLIB)

culvert_library(profiles
  SOURCES cpu_profiler.cc heap_profiler.cc pprof.cc profile_pages.cc
  PUBLIC culvert_admin
  PRIVATE culvert_control culvert_proto_profile PkgConfig::SYMBOLIZE)

include(views.cmake)
