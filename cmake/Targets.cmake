# culvert_library(<name> SOURCES ... [PUBLIC ...] [PRIVATE ...])
# The static library culvert_<name>, whose headers are included as "<folder>/<file>.h".
function(culvert_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(culvert_${name} STATIC ${ARG_SOURCES})
  target_include_directories(culvert_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(culvert_${name} PRIVATE ${CULVERT_WARNINGS})
  target_link_libraries(culvert_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# culvert_test(<name> SOURCES ... LIBRARIES ...)
# The GoogleTest program <name>_test, as one CTest entry. A test that skips itself fails it.
function(culvert_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${name}_test PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
  # Optimising a test takes far longer than running it.
  target_compile_options(${name}_test PRIVATE "$<$<CONFIG:Release>:-O0;-U_FORTIFY_SOURCE>")
  target_link_libraries(${name}_test PRIVATE ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  add_test(NAME unit.${name} COMMAND ${name}_test --gtest_brief=1)
  set_tests_properties(unit.${name} PROPERTIES
    LABELS unit TIMEOUT 600 FAIL_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
endfunction()
