// The parts of ReadSettings(), in the order that it calls them.
#pragma once

#include "config/environment.h"
#include "config/proxy_config.h"
#include "config/settings.h"

namespace culvert::config {

// Fills `proxy` and `pods`.
void ReadDataPlaneSettings(Environment& env, const ProxyConfig& config, Settings& settings);
// Fills `mesh_source` and `certificates`.
void ReadControlPlaneSettings(Environment& env, const ProxyConfig& config, Settings& settings);

}  // namespace culvert::config
