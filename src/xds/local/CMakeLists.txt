culvert_library(PUBLIC culvert_control culvert_mesh PRIVATE yaml-cpp)
