culvert_test(app SOURCES reports_test.cc settings_test.cc LIBRARIES culvert_app)
