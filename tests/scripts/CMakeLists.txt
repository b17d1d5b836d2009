add_test(NAME unit.scripts
         COMMAND ${CULVERT_PYTHON} -m pytest ${CMAKE_CURRENT_SOURCE_DIR} -q -p no:cacheprovider
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(unit.scripts PROPERTIES LABELS unit TIMEOUT 600)
