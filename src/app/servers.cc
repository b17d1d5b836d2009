#include "app/servers.h"

#include <algorithm>
#include <cerrno>
#include <string>
#include <utility>

#include "admin/client.h"
#include "admin/guard.h"
#include "base/log.h"

namespace culvert::app {
namespace {

constexpr Duration kTakenPortRetry = std::chrono::seconds(1);

bool HasPrivilegedListener(std::uint16_t port) {
  const auto listeners = inpod::ListListeners();
  return listeners && std::ranges::any_of(*listeners, [port](const inpod::SocketEntry& listener) {
           return listener.local.port == port && admin::IsPrivileged(listener.uid);
         });
}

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
  options_ = {.ipv6 = settings.pods.listeners.ipv6, .reuse_port = false};
  const admin::GuardOptions guard{.on_machine = settings.pods.dedicated.has_value(),
                                  .proxy_mark = settings.pods.mark};
  for (const WantedPort& wanted :
       {WantedPort{"readiness server", config::kReadinessPort, false, handlers.readiness},
        {"metrics server", settings.stats_port, false, handlers.metrics},
        {"admin server", settings.admin_port, true, admin::Guarded(handlers.admin, guard)}}) {
    Result<> opened = Open(wanted, &inherited);
    if (opened) continue;
    if (!guard.on_machine || opened.error().code != EADDRINUSE ||
        HasPrivilegedListener(wanted.number)) {
      return opened;
    }
    log::Error(log::kApp, "{}; carrying on without that port until it is free",
               opened.error().message);
    taken_.push_back(wanted);
  }
  RetryTakenPorts();
  return {};
}

Result<> Servers::Open(const WantedPort& wanted, inpod::Inherited* inherited) {
  const inpod::Pod here({});
  if (wanted.loopback) {
    auto listeners = inpod::ListenOnLoopback(here, wanted.number, options_, inherited);
    if (!listeners) return FailWith(wanted.name, listeners.error());
    for (UniqueFd& fd : *listeners) ports_.push_back({std::move(fd), wanted.handler});
    return {};
  }
  Result<UniqueFd> listener = inpod::ListenOnWildcard(here, wanted.number, options_, inherited);
  if (!listener) return FailWith(wanted.name, listener.error());
  ports_.push_back({std::move(*listener), wanted.handler});
  return {};
}

void Servers::RetryTakenPorts() {
  if (taken_.empty()) return;
  retry_timer_ = thread_.scheduler().After(kTakenPortRetry, [this] {
    std::erase_if(taken_, [this](const WantedPort& wanted) {
      if (!Open(wanted, nullptr)) return false;
      log::Info(log::kApp, "the {} now has port {}", wanted.name, wanted.number);
      return true;
    });
    if (const Result<> served = serving_ ? Serve() : Result<>(); !served) {
      log::Warn(log::kApp, "cannot serve the HTTP ports: {}", served.error().message);
    }
    RetryTakenPorts();
  });
}

Result<> Servers::Serve() {
  serving_ = true;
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
  retry_timer_.reset();
}

std::vector<int> Servers::listeners() const {
  std::vector<int> all;
  all.reserve(ports_.size());
  for (const Port& port : ports_) all.push_back(port.listener.get());
  return all;
}

}  // namespace culvert::app
