find_package(ZLIB REQUIRED)

culvert_library(admin
  SOURCES gzip.cc http.cc http_server.cc pages.cc
  PUBLIC culvert_base
  PRIVATE culvert_telemetry Boost::headers ZLIB::ZLIB)

include(views.cmake OPTIONAL)
