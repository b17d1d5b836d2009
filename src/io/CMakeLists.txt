culvert_library(io
  SOURCES acceptor.cc buffer_ring.cc byte_queue.cc engine.cc epoll_engine.cc kernel_engine.cc
          loan.cc loop.cc socket.cc splice_pipe.cc stall_monitor.cc uring_engine.cc watch.cc
          watchdog.cc
  PUBLIC culvert_base Boost::headers
  PRIVATE PkgConfig::URING)
