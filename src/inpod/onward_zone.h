// Keeps the proxy's connections to a pod's application apart from those of its plaintext clients.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "base/ports.h"
#include "base/time.h"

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

inline constexpr std::uint16_t kOnwardZone = kPlaintextPort;
inline constexpr const char* kZoneTable = "culvert_onward";
// The rules of `culvert redirect` have the chain already, in their own table.
inline constexpr const char* kMachineTable = "culvert";
[[nodiscard]] std::string ZoneChain(std::uint32_t pod_mark);

// The nftables rule that gives one pod the zone. It is never removed: a successor needs it, and it
// matches no packet but ours.
class OnwardZone {
 public:
  // Installs the rule if it is missing, and tells whether it is there. Any thread may call it.
  [[nodiscard]] bool Ensure(const Pod& pod);

 private:
  std::mutex mutex_;
  Instant next_check_;
  bool installed_ = false;
  bool warned_ = false;
};

}  // namespace culvert::inpod
