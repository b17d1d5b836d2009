// Checks the settings and the files that they name. Nothing here opens a connection.
#pragma once

#include <vector>

#include "config/environment.h"
#include "config/settings.h"
#include "machine/finding.h"

namespace culvert::cli {

// `settings` must have been read from `env`.
[[nodiscard]] std::vector<machine::Finding> CheckConfiguration(const config::Environment& env,
                                                               const config::Settings& settings);

}  // namespace culvert::cli
