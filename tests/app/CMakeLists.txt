culvert_test(app SOURCES memory_budget_test.cc reports_test.cc settings_test.cc LIBRARIES culvert_app)
