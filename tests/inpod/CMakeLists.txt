culvert_test(inpod
  SOURCES listeners_test.cc zds_test.cc
  LIBRARIES culvert_zds Boost::headers)
