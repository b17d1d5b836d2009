cmake_minimum_required(VERSION 3.25)
project(culvert VERSION 0.2.0 DESCRIPTION "A node proxy for Istio's ambient mesh" LANGUAGES C CXX)

option(CULVERT_BUILD_TESTS "Build the unit tests and register the end-to-end tests" OFF)
option(CULVERT_BUILD_BENCHMARKS "Build the load generator and the micro-benchmarks" OFF)
set(CULVERT_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(proto)

# Each folder of src/ is one target. scripts/layers.py says which may use which.
file(GLOB_RECURSE folders CONFIGURE_DEPENDS src/CMakeLists.txt)
list(TRANSFORM folders REPLACE "/CMakeLists.txt$" "")
foreach(folder IN LISTS folders)
  add_subdirectory(${folder})
endforeach()

include(cmake/Install.cmake)

if(CULVERT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(CULVERT_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
