// What `status`, `check` and `explain` show of a machine's redirection.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/address.h"
#include "base/time.h"

namespace culvert::machine {

// The traffic that bypasses the proxy.
struct Exclusions {
  std::vector<std::uint16_t> inbound_ports;
  std::vector<std::uint16_t> outbound_ports;
  std::vector<Cidr> destinations;

  bool operator==(const Exclusions&) const = default;
};

struct Report {
  bool installed = false;  // If it is false, only `addresses` is filled.
  Exclusions exclusions;
  // The machine's own addresses, but for loopback and link-local ones.
  std::vector<IpAddress> addresses;
  // Each is a sentence on a part that is not in place now, such as "the nftables rules are gone".
  std::vector<std::string> faults;

  // Only a running proxy knows these.
  std::optional<WallTime> gone_since;  // It is set while the rules cannot be put back.
  std::optional<WallTime> last_restored;
  std::uint64_t restorations = 0;
};

}  // namespace culvert::machine
