#include "app/servers.h"

#include <array>
#include <memory>
#include <utility>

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

Servers::Servers(ControlThread& thread, telemetry::Registry& registry)
    : thread_(thread), limits_(CountedLimits(registry)) {}

Result<> Servers::Bind(const Settings& settings, const Sites& sites, inpod::Inherited& inherited) {
  const inpod::Pod here({});
  const inpod::ListenerOptions options{.ipv6 = settings.pods.listeners.ipv6, .reuse_port = false};
  Result<UniqueFd> readiness = inpod::ListenOnWildcard(here, kReadinessPort, options, &inherited);
  if (!readiness) return FailWith("readiness server", readiness.error());
  Result<UniqueFd> metrics =
      inpod::ListenOnWildcard(here, settings.stats_port, options, &inherited);
  if (!metrics) return FailWith("metrics server", metrics.error());
  Result<std::vector<UniqueFd>> admin =
      inpod::ListenOnLoopback(here, settings.admin_port, options, &inherited);
  if (!admin) return FailWith("admin server", admin.error());

  ports_.push_back({std::move(*readiness), sites.readiness});
  ports_.push_back({std::move(*metrics), sites.metrics});
  for (UniqueFd& fd : *admin) ports_.push_back({std::move(fd), sites.admin});
  return {};
}

Result<> Servers::Serve() {
  while (servers_.size() < ports_.size()) {
    const Port& port = ports_[servers_.size()];
    Result<UniqueFd> copy = inpod::Duplicate(port.listener.get());
    if (!copy) return std::unexpected(copy.error());
    auto server = admin::HttpServer::Start(thread_.io(), std::move(*copy), port.handler, limits_);
    if (!server) return std::unexpected(server.error());
    servers_.push_back(std::move(*server));
  }
  return {};
}

void Servers::StopListening() {
  for (const auto& server : servers_) server->StopListening();
  ports_.clear();
}

std::vector<int> Servers::listeners() const {
  std::vector<int> all;
  all.reserve(ports_.size());
  for (const Port& port : ports_) all.push_back(port.listener.get());
  return all;
}

}  // namespace culvert::app
