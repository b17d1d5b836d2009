// Everything that decides a machine's rules. The plan in force is stored in the kernel, so that
// whoever finds a part missing can put it back.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "base/error.h"
#include "inpod/listeners.h"
#include "machine/report.h"

namespace culvert::machine {

inline constexpr std::uint32_t kUsualMark = 1337;

// The running proxy keeps this part true. A port is 0 if the proxy has no such listener.
struct ProxyPart {
  std::uint32_t mark = kUsualMark;
  std::uint16_t outbound_port = 0;
  std::uint16_t plaintext_port = 0;
  std::uint16_t hbone_port = 0;
  std::uint16_t dns_port = 0;
  // Queries go straight to their servers until the proxy answers them: it needs names to find its
  // control plane, and so does the operator to find help.
  bool answers_dns = false;
  // If there are any, plaintext to the machine's other addresses is refused at its first packet.
  std::vector<IpAddress> only_addresses;

  [[nodiscard]] static ProxyPart Of(std::uint32_t mark, const inpod::ListenerOptions& listeners);
  [[nodiscard]] bool carries_tcp() const { return outbound_port != 0; }
  [[nodiscard]] std::vector<std::uint16_t> Ports() const;

  bool operator==(const ProxyPart&) const = default;
};

struct Plan {
  ProxyPart proxy;
  Exclusions excluded;
  // The operator gave no such list of ports, so it gains any that sshd is given later.
  bool inbound_follows_ssh = false;
  bool outbound_follows_ssh = false;

  // The text is a list of NAME=VALUE words. Unknown names are skipped, and absent numbers are zero,
  // so that releases can add some.
  [[nodiscard]] static Result<Plan> Parse(std::string_view text);
  [[nodiscard]] std::string ToString() const;

  bool operator==(const Plan&) const = default;
};

}  // namespace culvert::machine
