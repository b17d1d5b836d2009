culvert_library(proxy
  SOURCES arrival.cc budget.cc connection.cc credential_cache.cc departure.cc ebb.cc handshakes.cc
          inbound.cc inbound_plaintext.cc inbound_stream.cc inbound_tunnel.cc judgement.cc
          landing.cc metrics.cc move.cc on_demand.cc outbound.cc placement.cc pod_account.cc
          proxy_protocol.cc relay.cc served_pod.cc served_pod_overload.cc served_pod_trust.cc
          setup.cc socks5.cc socks5_protocol.cc worker.cc worker_threads.cc workers.cc
  PUBLIC culvert_dns culvert_hbone culvert_inpod culvert_mesh culvert_telemetry)
