// The ports on which the proxy listens in a pod. Istio's redirection rules fix them.
#pragma once

#include <cstdint>

namespace culvert {

inline constexpr std::uint16_t kOutboundPort = 15001;
inline constexpr std::uint16_t kPlaintextPort = 15006;
inline constexpr std::uint16_t kHbonePort = 15008;
inline constexpr std::uint16_t kDnsPort = 15053;
inline constexpr std::uint16_t kSocks5Port = 15080;

}  // namespace culvert
