// The proxy, assembled, and its life cycle.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "admin/pages.h"
#include "app/certificates.h"
#include "app/control_thread.h"
#include "app/handover_coordinator.h"
#include "app/mesh_source.h"
#include "app/pods.h"
#include "app/redirection.h"
#include "app/servers.h"
#include "base/error.h"
#include "base/pinned.h"
#include "config/settings.h"
#include "proxy/workers.h"
#include "telemetry/registry.h"

namespace culvert::app {

class Application : Pinned {
 public:
  // `on_ready`, if set, is called once, on the control thread.
  Application(config::Settings settings, std::function<void()> on_ready);

  // Starts every part, and serves until a drain has ended. Fails only at the start.
  [[nodiscard]] Result<> Run();

 private:
  [[nodiscard]] Result<> Start();
  [[nodiscard]] Result<> StartWorkers();
  [[nodiscard]] Result<> StartMeshSource();
  void AddMetrics();
  void OnMeshKnown();
  [[nodiscard]] std::vector<std::string> PendingForReadiness() const;
  // Becomes ready if nothing is pending any more, and returns what is still pending.
  std::vector<std::string> CheckReadiness();
  void AwaitReadiness(Duration interval);
  // Returns nullopt unless the proxy is a machine's.
  [[nodiscard]] std::optional<machine::Report> RedirectionReport() const;
  void ExpireMetrics();
  void OnSignal(int number);
  void Drain(std::string_view cause);

  using InspectingPage = admin::Response (Application::*)(proxy::Inspection) const;
  [[nodiscard]] std::vector<admin::Page> AdminPages();
  // Asks the workers what they hold, and then answers with `page`.
  [[nodiscard]] admin::Handler Inspecting(InspectingPage page);
  [[nodiscard]] admin::Response DumpPage(proxy::Inspection traffic) const;
  [[nodiscard]] admin::Response ExplainPage(const admin::Request& request) const;
  [[nodiscard]] admin::Response StatusPage(proxy::Inspection traffic) const;

  // Each part uses only those before it, which outlive it. Posted tasks may point to any of
  // them, because none runs once Run() has returned.
  const config::Settings settings_;
  ControlThread thread_;
  telemetry::Registry registry_;
  std::optional<Redirection>
      redirection_;  // It makes its last check once the listeners have closed.
  std::unique_ptr<proxy::Workers> workers_;
  std::unique_ptr<Certificates> certificates_;
  std::unique_ptr<Pods> pods_;
  std::unique_ptr<MeshSource> mesh_source_;
  Servers servers_;
  std::unique_ptr<HandoverCoordinator> handover_;
  std::function<void()> on_ready_;
  std::optional<Instant> configured_at_;  // Since then, only certificates are missing.
  bool has_predecessor_ = false;          // Another proxy lent us its ports.
  bool was_ready_ = false;
  Result<> outcome_;
  std::unique_ptr<control::Pending> readiness_timer_;
  std::unique_ptr<control::Pending> expiry_timer_;
  std::unique_ptr<control::Pending> drain_deadline_;  // It is set while draining.
  bool interrupted_ = false;
};

}  // namespace culvert::app
