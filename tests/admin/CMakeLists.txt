find_package(ZLIB REQUIRED)

culvert_test(admin
  SOURCES http_server_test.cc pages_test.cc profiles_test.cc
  LIBRARIES culvert_profiles culvert_inpod culvert_proto_profile culvert_telemetry Boost::headers
            ZLIB::ZLIB)

include(views.cmake)
