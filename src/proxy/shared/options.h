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
  std::size_t memory_budget = 1024 * kMiB;  // For the connections and tunnels of all pods.

  mesh::Settings mesh;
  hbone::Settings hbone;
  inpod::SocketOptions socket;
  dns::Options dns;
  std::vector<std::string> trust_domain_aliases;

  // For a connection's whole way to its destination, all retries included.
  Duration connect_timeout = std::chrono::seconds(10);
  // How long a new pod's connection waits for the pod's record, and then for its certificate.
  Duration workload_wait = std::chrono::seconds(30);
  // How long a connection waits for a missing policy that could deny it. Zero skips the policy.
  Duration policy_wait = std::chrono::seconds(5);
  // An endpoint that failed is avoided for once to twice this.
  Duration endpoint_avoid_time = std::chrono::seconds(10);
  // How long a plaintext peer may leave data unacknowledged. Zero leaves it to the kernel.
  Duration dead_peer_timeout = std::chrono::seconds(30);

  bool endpoint_retry = true;
  bool reset_propagation = true;
  bool response_baggage = true;
  bool log_policy_decisions = false;  // At info, in place of debug.
};

}  // namespace culvert::proxy
