// The `config` and `version` members of /config_dump, as JSON text with ztunnel's keys.
#pragma once

#include <string>

#include "config/settings.h"

namespace culvert::app {

// With no token and no header's value.
[[nodiscard]] std::string ConfigJson(const Settings& settings);
[[nodiscard]] std::string VersionJson(const Settings& settings);

}  // namespace culvert::app
