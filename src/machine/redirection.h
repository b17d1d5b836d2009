// The nftables rules and routes that send a machine's traffic through a dedicated proxy.
// Installation and removal can be repeated. The rules change in one transaction, so no connection
// passes between the old ones and the new.
#pragma once

#include <cstdint>
#include <vector>

#include "base/address.h"
#include "base/error.h"
#include "config/environment.h"
#include "machine/report.h"
#include "machine/step.h"

namespace culvert::machine {

// Reads the proxy's own settings from `env`, so that the rules fit its listeners. It fails if the
// proxy would refuse to start with them, because the traffic would then go nowhere.
[[nodiscard]] Result<std::vector<Step>> InstallationSteps(config::Environment& env,
                                                          const Exclusions& exclusions);
[[nodiscard]] std::vector<Step> RemovalSteps();

}  // namespace culvert::machine
