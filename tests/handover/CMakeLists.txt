culvert_test(handover SOURCES link_test.cc LIBRARIES culvert_handover)
