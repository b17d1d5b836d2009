// The readiness, metrics and admin ports.
#pragma once

#include <memory>
#include <vector>

#include "admin/http/message.h"
#include "admin/http/server.h"
#include "app/control_thread.h"
#include "base/error.h"
#include "base/pinned.h"
#include "config/settings.h"
#include "inpod/listeners.h"
#include "telemetry/registry.h"

namespace culvert::app {

struct PortHandlers {
  admin::Handler readiness;
  admin::Handler metrics;
  admin::Handler admin;
};

class Servers : Pinned {
 public:
  Servers(ControlThread& thread, telemetry::Registry& registry);

  // The admin port has no authentication, and so listens on loopback only.
  [[nodiscard]] Result<> Bind(const config::Settings& settings, const PortHandlers& handlers,
                              inpod::Inherited& inherited);
  // Starts answering requests. A second call has no effect.
  [[nodiscard]] Result<> Serve();
  // Leaves the ports to the successor. Open requests are still answered.
  void StopListening();
  [[nodiscard]] std::vector<int> listeners() const;

 private:
  struct Port {
    UniqueFd listener;
    admin::Handler handler;
  };

  ControlThread& thread_;
  admin::ServerLimits limits_;
  std::vector<Port> ports_;
  std::vector<std::unique_ptr<admin::HttpServer>> servers_;
};

}  // namespace culvert::app
