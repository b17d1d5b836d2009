// Checks the local configuration, and how it fits the machine.
#pragma once

#include <vector>

#include "config/settings.h"
#include "machine/finding.h"

namespace culvert::cli {

[[nodiscard]] std::vector<machine::Finding> CheckLocalConfig(
    const config::MeshSourceSettings& settings);

}  // namespace culvert::cli
