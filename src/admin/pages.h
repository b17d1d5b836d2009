// What the readiness, metrics and admin ports answer.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "admin/http/message.h"
#include "base/log_filter.h"

namespace culvert::telemetry {
class Registry;
}

namespace culvert::admin {

// Serves the readiness port. `pending` names what the proxy is waiting for.
[[nodiscard]] Handler ReadinessHandler(std::function<std::vector<std::string>()> pending);
// Serves the metrics port. `registry` must outlive it.
[[nodiscard]] Handler MetricsHandler(const telemetry::Registry& registry);

struct Page {
  std::string_view path;  // Both are static, and safe in HTML.
  std::string_view description;
  Handler handler;
};

// Serves the admin port: `pages`, and a list of them at "/".
[[nodiscard]] Handler AdminHandler(std::vector<Page> pages);

// Shows and changes the process's log filter. A reset goes back to `initial`.
[[nodiscard]] Page LoggingPage(log::Filter initial);
[[nodiscard]] Page QuitPage(std::function<void()> drain);

}  // namespace culvert::admin
