culvert_test(culvert_handover culvert_test_simulation)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/samples ${CMAKE_CURRENT_BINARY_DIR}/samples SYMBOLIC)
