culvert_library(inpod
  SOURCES listeners.cc pod.cc sockets.cc
  PUBLIC culvert_base)
