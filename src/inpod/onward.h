// Gives an onward socket what the application chose for its own, and the network can see.
#pragma once

#include <cstdint>
#include <optional>

#include "base/address.h"
#include "base/error.h"
#include "inpod/network.h"

namespace culvert::inpod {

// Servers such as NFS trust only source ports below this.
inline constexpr std::uint16_t kFirstUnprivilegedPort = 1024;
// The kernel's own RPC client starts here, above most well-known services.
inline constexpr std::uint16_t kFirstPrivilegedSourcePort = 665;

// Makes a listener keep the SYN of each connection for ReadIpOptions().
[[nodiscard]] Result<> KeepSyn(int listener);
// Returns the defaults if the SYN was not kept, or has been read already.
[[nodiscard]] IpOptions ReadIpOptions(int accepted);
// Returns the source address that the pod's routes give a socket that is not bound.
[[nodiscard]] std::optional<IpAddress> DefaultSource(const Pod& pod,
                                                     const SocketAddress& destination);

// Applies as much of the request's choices as the kernel allows. It allows no source address that
// is not the pod's, as that of forwarded traffic is not.
void ApplyChoices(int fd, const DialRequest& request);

}  // namespace culvert::inpod
