culvert_library(hbone
  SOURCES frame_gate.cc headers.cc pool.cc receive_window.cc replay.cc replay_check.cc
          session.cc session_callbacks.cc session_transfer.cc stream.cc tunnel.cc tunnel_trust.cc
  PUBLIC culvert_io culvert_tls
  PRIVATE PkgConfig::NGHTTP2 ${CMAKE_DL_LIBS})
