include(local.cmake)
