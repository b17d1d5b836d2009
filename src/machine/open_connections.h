// The connections that a machine has when rules that would capture them are installed.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/address.h"
#include "machine/plan.h"

namespace culvert::machine {

// Aborts those that the plan would have sent through the proxy, so that their applications dial
// again at once, and returns them as "local with remote". Where the kernel cannot abort one, the
// rules reset it at its next packet. After an `earlier` plan, only what that excluded is left to
// cut.
[[nodiscard]] std::vector<std::string> CutOpenConnections(const Plan& plan,
                                                          std::span<const IpAddress> own_addresses,
                                                          const std::optional<Plan>& earlier);

}  // namespace culvert::machine
