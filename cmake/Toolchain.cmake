# How everything is compiled and linked: language level, warnings, hardening, sanitizers, caching.

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include(CheckPIESupported)
check_pie_supported()

# Line tables only: enough for a backtrace or a profile, at a fraction of the compile time.
set(CMAKE_CXX_FLAGS_DEBUG "-O0 -g1")
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -g1 -DNDEBUG -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3")
# The optimiser may not drop a check because what it guards against is undefined.
string(APPEND CMAKE_CXX_FLAGS_RELEASE " -fno-delete-null-pointer-checks -fno-strict-overflow")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  string(APPEND CMAKE_CXX_FLAGS_RELEASE " -fcf-protection=full")
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  string(APPEND CMAKE_CXX_FLAGS_RELEASE " -mbranch-protection=standard")
endif()
set(CMAKE_EXE_LINKER_FLAGS_RELEASE "-Wl,-z,noexecstack,-z,separate-code")

set(CULVERT_WARNINGS -Wall -Wextra -Wshadow -Wconversion -Wsign-conversion -Wnon-virtual-dtor
                     -Wimplicit-fallthrough -Wno-missing-field-initializers -Werror)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 reports an impossible overlap in std::string concatenation (GCC bug 105651).
  list(APPEND CULVERT_WARNINGS -Wno-restrict)
endif()

# Each target is compiled as one unit. Most of the time goes into templates from library headers,
# which are then read and instantiated once for a folder, not once for each file.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
if(CMAKE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options(-Wno-subobject-linkage)  # It takes an included source file for a header.
endif()

add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_compile_options(-fstack-protector-strong -fstack-clash-protection -fno-omit-frame-pointer)
add_link_options(LINKER:-z,relro LINKER:-z,now LINKER:--as-needed LINKER:--build-id)

if(CULVERT_SANITIZE)
  add_compile_options(-fsanitize=${CULVERT_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${CULVERT_SANITIZE})
  if(CULVERT_SANITIZE STREQUAL "thread" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # Asio has fences beside its locks. The sanitizer ignores them, which can hide no race.
    list(APPEND CULVERT_WARNINGS -Wno-tsan)
  endif()
endif()

find_program(CULVERT_MOLD mold)
if(CULVERT_MOLD AND NOT CMAKE_CROSSCOMPILING)
  add_link_options(-fuse-ld=mold)
endif()

# Paths are made relative so that every checkout on a machine shares one cache.
find_program(CULVERT_CCACHE ccache)
if(CULVERT_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CULVERT_CCACHE})
endif()
