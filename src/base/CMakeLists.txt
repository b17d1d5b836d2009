culvert_library(base
  SOURCES address.cc check.cc error.cc log.cc spelling.cc spiffe_id.cc text.cc
  PUBLIC fmt::fmt Threads::Threads)
