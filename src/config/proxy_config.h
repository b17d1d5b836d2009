// The few keys of Istio's ProxyConfig that concern a node proxy.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace culvert::config {

struct ProxyConfig {
  std::optional<std::string> discovery_address;
  std::uint16_t admin_port = 15000;
  std::uint16_t stats_port = 15020;
  std::optional<std::uint16_t> concurrency;
  std::map<std::string, std::string> metadata;  // Without any "ISTIO_META_" prefix.
};

// Each overlays the keys that its YAML or JSON sets. Others belong to Istio, and are ignored.
// An error begins "line N: ".
[[nodiscard]] Result<> OverlayProxyConfig(std::string_view document, ProxyConfig& config);
// This one reads the `defaultConfig` of a mesh configuration.
[[nodiscard]] Result<> OverlayMeshConfig(std::string_view document, ProxyConfig& config);

}  // namespace culvert::config
