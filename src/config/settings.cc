#include "config/settings.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/bytes.h"
#include "base/read_file.h"
#include "config/settings_parts.h"

namespace culvert::config {
namespace {

// A ConfigMap can hold no more than this.
constexpr std::size_t kMaxMeshConfigBytes = 1 * kMiB;
// Peers can mint series, so on a small node their labels may take only a part of the memory.
constexpr std::size_t kBudgetPerLabelByte = 4;

ProxyConfig ReadProxyConfig(Environment& env, const std::string& mesh_config_path) {
  ProxyConfig config;
  const Result<std::string> mesh = ReadFile(mesh_config_path, kMaxMeshConfigBytes);
  if (!mesh) {
    if (mesh.error().code != ENOENT) env.AddFault(mesh.error().message);
  } else if (const Result<> read = OverlayMeshConfig(*mesh, config); !read) {
    env.AddFault(fmt::format("{}: {}", mesh_config_path, read.error().message));
  }
  if (const Result<> read = OverlayProxyConfig(env.Raw("PROXY_CONFIG").value_or(""), config);
      !read) {
    // Reject() would quote the value, and proxyMetadata can hold credentials.
    env.AddFault(
        fmt::format("{}PROXY_CONFIG: {}", env.Place("PROXY_CONFIG"), read.error().message));
  }
  for (auto& [key, value] : env.WithPrefix("ISTIO_META_")) config.metadata[key] = std::move(value);
  return config;
}

void ReadLogging(Environment& env, Settings& settings) {
  if (env.NonEmpty("LOG_FORMAT") && env.Choice("LOG_FORMAT", {"plain", "json"}) == 1U) {
    settings.log_format = log::Format::kJson;
  }
  const auto filter = env.Parse("RUST_LOG", [](std::string_view text) {
    return log::Filter::Parse(text, log::Filter::BareWord::kTargetAtTrace);
  });
  if (!filter) return;
  settings.log_filter = filter->empty() ? log::Filter(log::Level::kError) : *filter;
  // A misspelt level reads as a target, and would silence everything, this warning included.
  const std::string_view text = env.Text("RUST_LOG").value_or("");
  const std::optional<std::string_view> level = log::MisspeltLevel(text);
  if (level) env.Reject("RUST_LOG", fmt::format("not a level; did you mean {}?", *level));
}

// Leaves time to close what is left before the kubelet's SIGKILL.
Duration DeadlineWithin(std::uint32_t grace_seconds) {
  const std::int64_t grace = grace_seconds;
  return std::chrono::seconds(grace > 10 ? grace - 5 : std::max<std::int64_t>(grace - 1, 1));
}

void ReadLifeCycle(Environment& env, Settings& settings) {
  if (env.Text("TERMINATION_GRACE_PERIOD_SECONDS")) {
    std::uint32_t grace_seconds = 0;
    env.ReadNumber("TERMINATION_GRACE_PERIOD_SECONDS", grace_seconds, 0, INT32_MAX);
    settings.drain_deadline = DeadlineWithin(grace_seconds);
  }
  env.Read("CONNECTION_TERMINATION_DEADLINE", settings.drain_deadline, Duration::zero());
}

// The mode must have been read. A predecessor and its successor share the node agent's directory.
void ReadHandover(Environment& env, Settings& settings) {
  if (!settings.pods.dedicated) {
    const std::filesystem::path directory =
        std::filesystem::path(settings.pods.agent_socket).parent_path();
    settings.handover_directory = directory.empty() ? "." : directory.string();
  }
  env.Read("CULVERT_HANDOVER_DIR", settings.handover_directory);
  env.Read("CULVERT_HANDOVER_TIMEOUT", settings.handover_timeout, std::chrono::milliseconds(1),
           std::chrono::hours(1));
  if (!env.Parse("CULVERT_HANDOVER", ParseBool).value_or(true)) {
    settings.handover_directory.clear();
  }
}

}  // namespace

Settings ReadSettings(Environment& env, std::string_view mesh_config_path) {
  const ProxyConfig config = ReadProxyConfig(env, std::string(mesh_config_path));
  Settings settings{.admin_port = config.admin_port, .stats_port = config.stats_port};
  ReadLogging(env, settings);
  ReadLifeCycle(env, settings);
  Duration metrics_ttl = Duration::min();
  env.Read("CULVERT_METRICS_TTL", metrics_ttl, Duration::zero());
  settings.metrics_follow_mesh = metrics_ttl < Duration::zero();
  if (!settings.metrics_follow_mesh) settings.metrics.ttl = metrics_ttl;
  env.Read("TRUST_DOMAIN", settings.trust_domain);
  env.Read("ISTIO_META_ISTIO_VERSION", settings.istio_version);
  ReadDataPlaneSettings(env, config, settings);
  settings.metrics.max_label_bytes = std::min(settings.metrics.max_label_bytes,
                                              settings.proxy.memory_budget / kBudgetPerLabelByte);
  ReadHandover(env, settings);
  ReadControlPlaneSettings(env, config, settings);
  static_cast<void>(env.Raw("REDIRECT_OPTIONS"));  // It is known, but only `redirect` uses it.
  env.RejectSlipsIn({"CRL_PATH", "COMPLIANCE_POLICY", "LOCAL_XDS", "LOCAL_XDS_PATH"});
  return settings;
}

}  // namespace culvert::config
