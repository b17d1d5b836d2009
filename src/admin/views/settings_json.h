// The `config` and `version` members of /config_dump, as JSON text with ztunnel's keys.
#pragma once

#include <string>

#include "config/settings.h"

namespace culvert::admin {

// The text holds no token and no header's value.
[[nodiscard]] std::string ConfigJson(const config::Settings& settings);
[[nodiscard]] std::string VersionJson(const config::Settings& settings);

}  // namespace culvert::admin
