# Runs on `engine` the scenarios that the remaining arguments to pytest select.
function(culvert_e2e engine)
  # Scenarios spend much of their time waiting, so there are more of them at once than cores.
  add_test(NAME e2e.${engine}
           COMMAND ${CULVERT_PYTHON} -m pytest ${CMAKE_CURRENT_SOURCE_DIR} -q -p no:cacheprovider
                   --numprocesses=4 --proxy=$<TARGET_FILE:culvert> --engine=${engine} ${ARGN}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(e2e.${engine} PROPERTIES LABELS e2e RUN_SERIAL ON TIMEOUT 1200)
endfunction()

culvert_e2e(io_uring -m "not one_engine")
culvert_e2e(epoll)
