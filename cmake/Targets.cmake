# culvert_library([PUBLIC ...] [PRIVATE ...] [EXCEPT <file>...])
# Makes a static library of the sources in this folder of src/, such as culvert_proxy_pod for
# src/proxy/pod. Its headers are included as "proxy/pod/<file>.h".
function(culvert_library)
  cmake_parse_arguments(ARG "" "" "PUBLIC;PRIVATE;EXCEPT" ${ARGN})
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  string(REPLACE "/" "_" target culvert_${folder})
  file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cc)
  list(REMOVE_ITEM sources ${ARG_EXCEPT})
  add_library(${target} STATIC ${sources})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(${target} PRIVATE ${CULVERT_WARNINGS})
  target_link_libraries(${target} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# culvert_test_library(<name> SOURCES ... [PUBLIC ...] [PRIVATE ...])
# Makes the static library culvert_test_<name>, which several test programs share.
function(culvert_test_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(culvert_test_${name} STATIC ${ARG_SOURCES})
  target_include_directories(culvert_test_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_options(culvert_test_${name} PRIVATE ${CULVERT_WARNINGS})
  target_link_libraries(culvert_test_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# culvert_test(<library>... [EXCEPT <file>...])
# Makes a GoogleTest program of the sources in this folder of tests/ and its subfolders, such as
# proxy_test for tests/proxy, and the CTest entry unit.proxy. A test that skips itself fails it.
function(culvert_test)
  cmake_parse_arguments(ARG "" "" "EXCEPT" ${ARGN})
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME name)
  file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cc)
  list(REMOVE_ITEM sources ${ARG_EXCEPT})
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${name}_test PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
  # Optimising a test takes far longer than running it.
  target_compile_options(${name}_test PRIVATE "$<$<CONFIG:Release>:-O0;-U_FORTIFY_SOURCE>")
  target_link_libraries(${name}_test PRIVATE ${ARG_UNPARSED_ARGUMENTS} GTest::gmock GTest::gtest_main)
  add_test(NAME unit.${name} COMMAND ${name}_test --gtest_brief=1)
  set_tests_properties(unit.${name} PROPERTIES
    LABELS unit TIMEOUT 600 FAIL_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
endfunction()
