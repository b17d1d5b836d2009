# usage: cmake -DREADELF=PATH -DPROGRAM=PATH -P CheckHardening.cmake
# Fails, naming each one, if the program lacks a protection that a release is built with.

function(read_elf option)
  execute_process(COMMAND env LC_ALL=C ${READELF} --wide ${option} ${PROGRAM}
                  OUTPUT_VARIABLE report COMMAND_ERROR_IS_FATAL ANY)
  set(report "${report}" PARENT_SCOPE)
endfunction()

function(expect pattern protection)
  if(NOT report MATCHES "${pattern}")
    message(SEND_ERROR "${PROGRAM} lacks ${protection}")
  endif()
endfunction()

function(forbid pattern weakness)
  if(report MATCHES "${pattern}")
    message(SEND_ERROR "${PROGRAM} has ${weakness}")
  endif()
endfunction()

read_elf(--dynamic)
expect("Flags:[A-Z ]* PIE" "position independence")
expect("Flags:[A-Z ]* NOW" "immediate binding")
forbid("TEXTREL" "relocations in its code")

read_elf(--segments)
expect("GNU_RELRO" "read-only relocations")
expect("GNU_STACK[0-9a-fx ]* RW  0" "a stack that cannot be executed")
expect("LOAD +0x0+ [0-9a-fx ]* R   0" "code apart from data")
forbid(" RWE " "writable code")

read_elf(--dyn-syms)
expect("__stack_chk_fail" "stack canaries")
expect("__[a-z_]+_chk@" "fortified calls")
expect("__glibcxx_assert_fail" "library assertions")

read_elf(--notes)
expect("Build ID: [0-9a-f]+" "a build id")

# The linker marks a whole program as having branch protection only if the C library's start-up code
# is marked too. So this reads the first instruction of main: endbr64, or paciasp or "bti c".
read_elf(--file-header)
if(report MATCHES "X86-64|AArch64")
  read_elf(--syms)
  string(REGEX MATCH ": ([0-9a-f]+) +[0-9]+ FUNC +[A-Z]+ +[A-Z]+ +[0-9]+ main\n" _ "${report}")
  set(main ${CMAKE_MATCH_1})
  read_elf(--sections)
  string(REGEX MATCH " \\.text +PROGBITS +([0-9a-f]+) ([0-9a-f]+)" _ "${report}")
  math(EXPR offset "0x${main} - 0x${CMAKE_MATCH_1} + 0x${CMAKE_MATCH_2}")
  file(READ ${PROGRAM} report OFFSET ${offset} LIMIT 4 HEX)
  expect("f30f1efa|3f2303d5|5f2403d5" "branch protection")
endif()
