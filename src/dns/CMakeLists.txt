culvert_library(dns
  SOURCES cache.cc collision_check.cc conntrack.cc exchange.cc forward.cc host_resolver.cc
          mesh_answer.cc mesh_match.cc message.cc metrics.cc names.cc nameserver.cc request.cc
          service.cc system_files.cc tcp_server.cc udp_server.cc wire.cc zone_transfer.cc
  PUBLIC culvert_base culvert_inpod culvert_io culvert_mesh culvert_telemetry
  PRIVATE PkgConfig::LDNS PkgConfig::MNL)
