// What the data plane holds at one moment, as plain values for dumps and for `culvert status`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "base/time.h"

namespace culvert::proxy {

enum class Protocol : std::uint8_t { kTcp, kHbone, kDoubleHbone };

struct ConnectionStatus {
  std::string pod_uid;
  bool inbound = false;
  Protocol protocol = Protocol::kTcp;
  SocketAddress source;
  // If outbound, this is the address that the pod dialled. If inbound, it is the service that the
  // `forwarded` header named, or empty.
  std::string original_destination;
  SocketAddress actual_destination;  // Outbound, the next hop. Inbound, the application.
  std::uint64_t client_bytes = 0;
  std::uint64_t server_bytes = 0;
  Duration age{};
};

struct TunnelStatus {
  std::string pod_uid;
  bool inbound = false;
  SocketAddress peer;
  std::string peer_identity;  // Empty until the handshake is done.
  std::size_t streams = 0;
  bool retiring = false;
};

struct RefusalStatus {
  WallTime time;
  std::string_view reason;  // Static: a `reason` of culvert_connections_refused_total.
  bool inbound = false;
  SocketAddress source;
  SocketAddress destination;
  std::string error;  // May quote others' text.
};

struct Inspection {
  std::vector<ConnectionStatus> connections;  // Only established ones.
  std::vector<TunnelStatus> tunnels;
  std::vector<RefusalStatus> refusals;  // The latest few of each worker, oldest first.
};

}  // namespace culvert::proxy
