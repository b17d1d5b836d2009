culvert_library(base
  SOURCES address.cc check.cc error.cc log.cc log_filter.cc log_line.cc log_sink.cc
          spelling.cc spiffe_id.cc text.cc
  PUBLIC fmt::fmt Threads::Threads)
