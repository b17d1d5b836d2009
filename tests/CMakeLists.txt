find_package(GTest REQUIRED CONFIG)

foreach(folder IN ITEMS support ${CULVERT_LAYERS} e2e)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
