// What the operator asks of the rules, by settings and by options, and what they get by default.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/address.h"
#include "config/environment.h"
#include "config/settings.h"
#include "machine/plan.h"

namespace culvert::machine {

// A list that is given, even an empty one, replaces its default.
struct ExclusionOptions {
  std::optional<std::vector<std::uint16_t>> inbound_ports;
  std::optional<std::vector<std::uint16_t>> outbound_ports;
  std::optional<std::vector<Cidr>> destinations;
};

// Returns 22, and the other ports that sshd's configuration in `directory` names.
[[nodiscard]] std::vector<std::uint16_t> SshPorts(const std::string& directory = "/etc/ssh");

// Adds the ports to the lists that follow SSH. It takes none away, since a session may be using it.
void FollowSsh(Plan& plan, const std::vector<std::uint16_t>& ssh_ports);

// It always gives a plan, since a machine without rules is open. What it cannot use becomes a fault
// of `env`. `options` override REDIRECT_OPTIONS. Where that has a mistake or cannot be read, the
// exclusions `in_force` stay, and without those SSH is excluded beside what could be understood.
[[nodiscard]] Plan ReadPlan(config::Environment& env, const config::Settings& settings,
                            const ExclusionOptions& options,
                            const std::vector<std::uint16_t>& ssh_ports,
                            const std::optional<Plan>& in_force = std::nullopt);

}  // namespace culvert::machine
