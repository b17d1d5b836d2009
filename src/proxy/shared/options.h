// Everything that configures the data plane.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "base/time.h"
#include "dns/options.h"
#include "hbone/settings.h"
#include "inpod/sockets.h"
#include "io/engine_kind.h"
#include "mesh/settings.h"

namespace culvert::proxy {

struct Options {
  std::size_t worker_count = 1;
  std::optional<io::EngineKind> engine;     // Unset: io_uring if it works, else epoll.
  std::size_t memory_budget = 1024 * kMiB;  // The bytes for all pods' connections and tunnels.
  // This is more than one where the kernel's memory for sockets does not count against the limit
  // that the budget comes from, but only against the machine's.
  std::size_t socket_bytes_per_charged_byte = 1;

  mesh::Settings mesh;
  hbone::Settings hbone;
  inpod::SocketOptions socket;
  dns::Options dns;
  std::vector<std::string> trust_domain_aliases;

  // This bounds a connection's whole way to its destination, all retries included.
  Duration connect_timeout = std::chrono::seconds(10);
  // A new pod's connection waits this long for the pod's record, and as long again for its
  // certificate.
  Duration workload_wait = std::chrono::seconds(30);
  // A connection waits this long for a missing policy that could deny it. Zero skips the policy.
  Duration policy_wait = std::chrono::seconds(5);
  // An endpoint that failed is avoided for between this and twice this.
  Duration endpoint_avoid_time = std::chrono::seconds(10);
  // A plaintext peer may leave data unacknowledged for this long. Zero leaves it to the kernel.
  Duration dead_peer_timeout = std::chrono::seconds(30);

  bool endpoint_retry = true;
  bool reset_propagation = true;
  bool response_baggage = true;
  bool log_policy_decisions = false;  // They are logged at info, in place of debug.
};

}  // namespace culvert::proxy
