// The xDS client's statistics, for metrics.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/time.h"

namespace culvert::xds {

inline constexpr std::string_view kAddressType = "type.googleapis.com/istio.workload.Address";
inline constexpr std::string_view kAuthorizationType =
    "type.googleapis.com/istio.security.Authorization";

struct TypeStats {
  std::uint64_t messages = 0;            // istio_xds_message_total
  std::uint64_t message_bytes = 0;       // istio_xds_message_bytes_total: resource bodies only.
  std::uint64_t rejected_resources = 0;  // A resource counts each time that it is sent.
};

// istio_xds_connection_terminations_total, by reason.
struct Terminations {
  std::uint64_t connection_error = 0;  // "ConnectionError": there never was a stream.
  std::uint64_t reconnect = 0;         // "Reconnect": an interruption, as when istiod restarts.
  std::uint64_t complete = 0;          // "Complete": a clean end.
  std::uint64_t error = 0;             // "Error"
};

struct Stats {
  TypeStats addresses;       // url = kAddressType
  TypeStats authorizations;  // url = kAuthorizationType
  Terminations terminations;
  // The present stream has answered for both types, so the configuration is current.
  bool connected = false;
  // This is when `connected` last became false, which gives the configuration's age. It is empty
  // while connected, and before the first sync.
  std::optional<Instant> stale_since;
};

}  // namespace culvert::xds
