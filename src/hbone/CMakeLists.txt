culvert_library(hbone
  SOURCES headers.cc pool.cc receive_window.cc session.cc session_callbacks.cc stream.cc tunnel.cc
  PUBLIC culvert_io culvert_tls
  PRIVATE PkgConfig::NGHTTP2)
