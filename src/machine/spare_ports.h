// While the proxy is down, any user can bind its ports. The rules give that user nothing, and they
// follow the proxy to other ports, so that it can start all the same.
#pragma once

#include <cstdint>
#include <span>

#include "inpod/listeners.h"
#include "machine/plan.h"

namespace culvert::machine {

// Tells whether root or the proxy's user listens on one of them. That is a mistake to report, such
// as a second proxy, and not one to work around.
[[nodiscard]] bool HasTrustedListener(std::span<const std::uint16_t> ports);

// Moves the listeners to spare ports, which `seed` picks.
[[nodiscard]] inpod::ListenerOptions OnSparePorts(inpod::ListenerOptions options,
                                                  std::uint64_t seed);
// Moves them to the predecessor's ports, if those are spare ones.
[[nodiscard]] inpod::ListenerOptions OnPortsOf(const ProxyPart& predecessor,
                                               inpod::ListenerOptions options);

}  // namespace culvert::machine
