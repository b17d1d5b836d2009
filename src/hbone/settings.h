// The settings of tunnels and connection pools.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "base/bytes.h"
#include "base/time.h"
#include "hbone/rate_limit.h"

namespace culvert::hbone {

// HTTP/2 allows these ranges (RFC 9113, section 6.5.2).
inline constexpr std::uint32_t kMaxWindowBytes = 0x7fffffff;
inline constexpr std::uint32_t kFirstWindowBytes = 65'535;  // The window until SETTINGS changes it.
inline constexpr std::uint32_t kMinFrameBytes = 16 * kKiB;
inline constexpr std::uint32_t kMaxFrameBytes = 0xffffff;

// These limit what a peer may do on one tunnel. Only the fuzzers change them, to trip them with
// short inputs.
struct PeerLimits {
  std::uint32_t streams = 200;
  // These are sizes of a header list, as RFC 9113 counts it.
  std::uint32_t request_header_bytes = 64 * kKiB;
  std::uint32_t response_header_bytes = 16 * kKiB;
  // Only replies to a peer that sends without reading can fill the transport this far.
  std::size_t unread_bytes = 2 * kMiB;
  Rate pings{.burst = 500, .per_second = 500};
  Rate settings{.burst = 100, .per_second = 10};
  Rate empty_frames{.burst = 1000, .per_second = 100};
  // Applications that abort connections by the thousand are real use, and each abort is a reset.
  // The rate is above that at which a worker sets connections up, and far below that at which a
  // busy one reads a flood.
  Rate resets{.burst = 100'000, .per_second = 10'000};
  // Each costs a key derivation. Honest peers send one in many gigabytes.
  Rate key_updates{.burst = 100, .per_second = 10};
};

struct Settings {
  // A stream's window starts small, and grows to this while its reader keeps up. Positive.
  std::uint32_t max_stream_window = 4 * kMiB;
  std::uint32_t connection_window = 16 * kMiB;  // Positive.
  std::uint32_t max_frame = 1 * kMiB;           // The largest frame that the peer may send.

  std::uint32_t max_pooled_streams = 100;  // The most on one tunnel that we dial. Positive.
  // A pooled tunnel takes no more streams once it has had no new one for this long.
  Duration pool_idle_timeout = std::chrono::minutes(5);

  // This covers TCP, TLS and the HTTP/2 preface together.
  Duration setup_timeout = std::chrono::seconds(10);
  Duration ping_interval = std::chrono::seconds(10);  // The peer's silence before a PING.
  Duration ping_timeout = std::chrono::seconds(20);

  PeerLimits limits;
};

}  // namespace culvert::hbone
