#include "app/servers.h"

#include <array>
#include <memory>
#include <utility>

#include "inpod/listeners.h"

namespace culvert::app {
namespace {

admin::ServerLimits CountedLimits(telemetry::Registry& registry) {
  telemetry::CounterTable& table = registry.AddTable({"limit"}, 1);
  registry.AddColumn(
      {"culvert_admin_limits_reached_total",
       "Clients of the admin, metrics and readiness ports that were cut at a limit."},
      table, 0);
  return {.on_reached = [shard = std::make_shared<telemetry::CounterTable::Shard>(table)](
                            std::string_view limit) { shard->Open(std::array{limit})[0].Add(); }};
}

}  // namespace

Result<Servers> StartServers(ControlThread& thread, const Settings& settings, const Sites& sites,
                             telemetry::Registry& registry) {
  const inpod::Pod here({});
  const inpod::ListenerOptions options{.ipv6 = settings.pods.listeners.ipv6, .reuse_port = false};
  Result<UniqueFd> readiness = inpod::ListenOnWildcard(here, kReadinessPort, options);
  if (!readiness) return FailWith("readiness server", readiness.error());
  Result<UniqueFd> metrics = inpod::ListenOnWildcard(here, settings.stats_port, options);
  if (!metrics) return FailWith("metrics server", metrics.error());
  Result<std::vector<UniqueFd>> admin = inpod::ListenOnLoopback(here, settings.admin_port, options);
  if (!admin) return FailWith("admin server", admin.error());

  std::vector<std::pair<UniqueFd, admin::Handler>> listeners;
  listeners.emplace_back(std::move(*readiness), sites.readiness);
  listeners.emplace_back(std::move(*metrics), sites.metrics);
  for (UniqueFd& fd : *admin) listeners.emplace_back(std::move(fd), sites.admin);

  const admin::ServerLimits limits = CountedLimits(registry);
  Servers servers;
  for (auto& [fd, handler] : listeners) {
    auto server = admin::HttpServer::Start(thread.io(), std::move(fd), std::move(handler), limits);
    if (!server) return std::unexpected(server.error());
    servers.push_back(std::move(*server));
  }
  return servers;
}

}  // namespace culvert::app
