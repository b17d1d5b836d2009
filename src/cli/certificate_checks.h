// What `culvert check` says of certificate files and revocation lists.
#pragma once

#include <vector>

#include "config/settings.h"
#include "machine/finding.h"

namespace culvert::cli {

// Returns nothing unless the settings name certificate files or CRL_PATH.
[[nodiscard]] std::vector<machine::Finding> CheckCertificateFiles(const config::Settings& settings);

}  // namespace culvert::cli
