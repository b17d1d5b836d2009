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

  // On a machine, a port that another user holds is opened later, when it is free: otherwise anyone
  // could keep the proxy from starting.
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

  struct WantedPort {
    std::string_view name;
    std::uint16_t number = 0;
    bool loopback = false;
    admin::Handler handler;
  };

  [[nodiscard]] Result<> Open(const WantedPort& wanted, inpod::Inherited* inherited);
  void RetryTakenPorts();

  ControlThread& thread_;
  inpod::ListenerOptions options_;
  admin::ServerLimits limits_;
  std::vector<Port> ports_;
  std::vector<std::unique_ptr<admin::HttpServer>> servers_;
  bool serving_ = false;
  std::vector<WantedPort> taken_;
  std::unique_ptr<control::Pending> retry_timer_;
};

}  // namespace culvert::app
