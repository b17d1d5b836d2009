#include "app/servers.h"

#include <string>
#include <utility>

namespace culvert::app {
namespace {

admin::ServerLimits CountedLimits(telemetry::Registry& registry) {
  telemetry::Counters& reached = registry.AddFamily<prometheus::Counter>(
      "culvert_admin_limits_reached_total",
      "Clients of the admin, metrics and readiness ports that were cut at a limit.");
  return {.on_reached = [&reached](std::string_view limit) {
    reached.Add({{"limit", std::string(limit)}}).Increment();
  }};
}

}  // namespace

Servers::Servers(ControlThread& thread, telemetry::Registry& registry)
    : thread_(thread), limits_(CountedLimits(registry)) {}

Result<> Servers::Bind(const config::Settings& settings, const PortHandlers& handlers,
                       inpod::Inherited& inherited) {
  const inpod::Pod here({});
  const inpod::ListenerOptions options{.ipv6 = settings.pods.listeners.ipv6, .reuse_port = false};
  Result<UniqueFd> readiness =
      inpod::ListenOnWildcard(here, config::kReadinessPort, options, &inherited);
  if (!readiness) return FailWith("readiness server", readiness.error());
  Result<UniqueFd> metrics =
      inpod::ListenOnWildcard(here, settings.stats_port, options, &inherited);
  if (!metrics) return FailWith("metrics server", metrics.error());
  Result<std::vector<UniqueFd>> admin =
      inpod::ListenOnLoopback(here, settings.admin_port, options, &inherited);
  if (!admin) return FailWith("admin server", admin.error());

  ports_.push_back({std::move(*readiness), handlers.readiness});
  ports_.push_back({std::move(*metrics), handlers.metrics});
  for (UniqueFd& fd : *admin) ports_.push_back({std::move(fd), handlers.admin});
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
