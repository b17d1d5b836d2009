// Checks whether this machine can run the proxy.
#pragma once

#include <vector>

#include "config/settings.h"
#include "machine/finding.h"

namespace culvert::machine {

// Tries the capabilities, kernel features, limits and libraries that `settings` need. It opens no
// connection and changes nothing.
[[nodiscard]] std::vector<Finding> CheckMachine(const config::Settings& settings);

}  // namespace culvert::machine
