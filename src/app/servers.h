// The readiness, metrics and admin ports.
#pragma once

#include <memory>
#include <vector>

#include "admin/http.h"
#include "admin/http_server.h"
#include "app/control_thread.h"
#include "app/settings.h"
#include "base/error.h"
#include "telemetry/registry.h"

namespace culvert::app {

struct Sites {
  admin::Handler readiness;
  admin::Handler metrics;
  admin::Handler admin;
};

using Servers = std::vector<std::unique_ptr<admin::HttpServer>>;

// The admin port has no authentication, and so listens on loopback only.
[[nodiscard]] Result<Servers> StartServers(ControlThread& thread, const Settings& settings,
                                           const Sites& sites, telemetry::Registry& registry);

}  // namespace culvert::app
