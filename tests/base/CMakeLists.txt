culvert_test(base SOURCES log_test.cc values_test.cc LIBRARIES culvert_base)
