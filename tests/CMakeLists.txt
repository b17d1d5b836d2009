find_package(GTest REQUIRED CONFIG)

foreach(folder IN ITEMS support ${CULVERT_LAYERS} fuzz e2e)
  add_subdirectory(${folder})
endforeach()
