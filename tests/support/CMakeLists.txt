culvert_test_library(pki SOURCES test_pki.cc PUBLIC culvert_tls)
culvert_test_library(simulation SOURCES sim_engine.cc sim_network.cc PUBLIC culvert_io culvert_test_pki)
culvert_test_library(event_loop SOURCES event_loop.cc PUBLIC culvert_control PRIVATE Boost::headers)
