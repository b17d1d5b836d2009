culvert_library(test_support SOURCES test_pki.cc PUBLIC culvert_tls)
target_include_directories(culvert_test_support PUBLIC ${PROJECT_SOURCE_DIR})

culvert_library(test_simulation SOURCES sim_engine.cc PUBLIC culvert_io culvert_test_support)
