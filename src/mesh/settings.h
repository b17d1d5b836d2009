// The proxy's own settings that bear on routing.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/ports.h"

namespace culvert::mesh {

inline constexpr std::string_view kRecursiveCall = "attempted recursive call to ourselves";

struct Settings {
  std::string network;               // NETWORK
  bool ipv6_enabled = true;          // IPV6_ENABLED
  bool socks5_enabled = false;       // UNSTABLE_ENABLE_SOCKS5
  bool localhost_app_tunnel = true;  // LOCALHOST_APP_TUNNEL

  // Returns whether dialling this port in a pod would reach the proxy itself.
  [[nodiscard]] bool IsProxyPort(std::uint16_t port) const {
    return port == kOutboundPort || port == kPlaintextPort || port == kHbonePort ||
           (socks5_enabled && port == kSocks5Port);
  }
};

}  // namespace culvert::mesh
