culvert_library(dns
  SOURCES cache.cc conntrack.cc exchange.cc forward.cc host_resolver.cc mesh_answer.cc message.cc
          metrics.cc names.cc request.cc service.cc system_files.cc tcp_server.cc udp_server.cc
          wire.cc
  PUBLIC culvert_base culvert_inpod culvert_io culvert_mesh culvert_telemetry
  PRIVATE PkgConfig::LDNS PkgConfig::MNL)
