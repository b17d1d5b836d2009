// Keeps the proxy's connections to a pod's application apart from those of its plaintext clients.
#pragma once

#include <cstdint>

#include "base/error.h"

namespace culvert::inpod {

class Pod;

// The proxy dials the application from the client's address. Whichever port it takes, the client
// may use that one too, now or later, and connection tracking would take the two for one. So
// sockets with this mark are tracked in a zone of their own.
//
// It differs from the pod's mark only above the 12 bits that the CNI's rules read. Sockets that
// were connected without it must stay out of the zone, or they would lose their entries.
[[nodiscard]] constexpr std::uint32_t OnwardMark(std::uint32_t pod_mark) {
  return pod_mark ^ 0x1000U;
}

// Adds the nftables rule for that to the pod, unless it is there. It is never removed: a successor
// needs it, and it matches no packet but ours.
[[nodiscard]] Result<> InstallOnwardZone(const Pod& pod);

}  // namespace culvert::inpod
