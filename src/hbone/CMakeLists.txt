culvert_library(PUBLIC culvert_io culvert_tls PRIVATE PkgConfig::NGHTTP2 ${CMAKE_DL_LIBS})
