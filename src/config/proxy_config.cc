#include "config/proxy_config.h"

#include <yaml-cpp/yaml.h>

#include "base/text.h"
#include "config/values.h"

namespace culvert::config {
namespace {

// yaml-cpp reports by exception, so the checks here do too. Overlay() catches both.
[[noreturn]] void ThrowAt(const YAML::Node& node, const std::string& reason) {
  throw YAML::Exception(node.Mark(), reason);
}

bool IsSet(const YAML::Node& node) { return node.IsDefined() && !node.IsNull(); }

// An empty section is as good as none.
bool IsSection(const YAML::Node& node, std::string_view name) {
  if (IsSet(node) && !node.IsMap()) ThrowAt(node, fmt::format("{} must be a map", name));
  return IsSet(node);
}

std::string ScalarText(const YAML::Node& node, std::string_view name) {
  if (IsSet(node) && !node.IsScalar())
    ThrowAt(node, fmt::format("{} must be a single value", name));
  return std::string(Trim(node.Scalar()));
}

std::optional<std::uint16_t> SmallNumber(const YAML::Node& section, const char* key) {
  const YAML::Node node = section[key];
  if (!IsSet(node)) return std::nullopt;
  const std::string text = ScalarText(node, key);
  const Result<std::uint64_t> number = ParseNumber(text, 0, UINT16_MAX);
  if (!number) ThrowAt(node, fmt::format("{} is \"{}\": {}", key, text, number.error().message));
  return static_cast<std::uint16_t>(*number);
}

void OverlaySection(const YAML::Node& section, ProxyConfig& config) {
  if (!IsSection(section, "the proxy configuration")) return;
  if (const YAML::Node address = section["discoveryAddress"]; IsSet(address)) {
    config.discovery_address = ScalarText(address, "discoveryAddress");
  }
  config.admin_port = SmallNumber(section, "proxyAdminPort").value_or(config.admin_port);
  config.stats_port = SmallNumber(section, "statsPort").value_or(config.stats_port);
  if (const auto concurrency = SmallNumber(section, "concurrency"))
    config.concurrency = concurrency;
  const YAML::Node metadata = section["proxyMetadata"];
  if (!IsSection(metadata, "proxyMetadata")) return;
  for (const auto& entry : metadata) {
    constexpr std::string_view kPrefix = "ISTIO_META_";
    const std::string key = ScalarText(entry.first, "a key of proxyMetadata");
    config.metadata[key.substr(key.starts_with(kPrefix) ? kPrefix.size() : 0)] =
        ScalarText(entry.second, key);
  }
}

Result<> Overlay(std::string_view document, const char* section, ProxyConfig& config) {
  try {
    const YAML::Node root = YAML::Load(std::string(document));
    if (section == nullptr) {
      OverlaySection(root, config);
    } else if (IsSection(root, "the mesh configuration")) {
      OverlaySection(root[section], config);
    }
    return {};
  } catch (const YAML::Exception& error) {
    return Fail("line {}: {}", error.mark.line + 1, error.msg);
  }
}

}  // namespace

Result<> OverlayProxyConfig(std::string_view document, ProxyConfig& config) {
  return Overlay(document, nullptr, config);
}

Result<> OverlayMeshConfig(std::string_view document, ProxyConfig& config) {
  return Overlay(document, "defaultConfig", config);
}

}  // namespace culvert::config
