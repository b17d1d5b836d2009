culvert_test(telemetry SOURCES registry_test.cc traffic_test.cc LIBRARIES culvert_telemetry)
