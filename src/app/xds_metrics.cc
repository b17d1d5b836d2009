#include "app/xds_metrics.h"

#include <string>

namespace culvert::app {

// Every series is there from the start, so that a rate sees its first step.
void AddXdsMetrics(telemetry::Registry& registry, const xds::Stats& stats,
                   const control::Scheduler& clock) {
  const auto by_type = [&](const char* name, const char* help,
                           std::uint64_t xds::TypeStats::* count) {
    registry.AddCollector<prometheus::Counter>(
        name, help, [&stats, count](telemetry::Counters& family) {
          const auto add = [&](std::string_view url, const xds::TypeStats& type) {
            family.Add({{"url", std::string(url)}}).Increment(static_cast<double>(type.*count));
          };
          add(xds::kAddressType, stats.addresses);
          add(xds::kAuthorizationType, stats.authorizations);
        });
  };
  by_type("istio_xds_message_total", "xDS responses received.", &xds::TypeStats::messages);
  by_type("istio_xds_message_bytes_total", "Bytes of the resources in xDS responses.",
          &xds::TypeStats::message_bytes);
  by_type("culvert_xds_rejected_resources_total", "xDS resources that were refused.",
          &xds::TypeStats::rejected_resources);
  registry.AddCollector<prometheus::Counter>(
      "istio_xds_connection_terminations_total", "xDS streams that ended or failed to start.",
      [&ends = stats.terminations](telemetry::Counters& family) {
        const auto add = [&family](const char* reason, std::uint64_t count) {
          family.Add({{"reason", reason}}).Increment(static_cast<double>(count));
        };
        add("ConnectionError", ends.connection_error);
        add("Reconnect", ends.reconnect);
        add("Complete", ends.complete);
        add("Error", ends.error);
      });

  constexpr auto kGauge = telemetry::MetricType::Gauge;
  registry.AddValue({"culvert_xds_connected", "Whether an xDS stream is up and in sync.", kGauge},
                    [&stats] { return stats.connected ? 1 : 0; });
  registry.AddValue(
      {"culvert_config_age_seconds", "How long the configuration has gone without xDS.", kGauge},
      [&stats, &clock, started = clock.Now()] {
        if (stats.connected) return 0.0;
        return std::chrono::duration<double>(clock.Now() - stats.stale_since.value_or(started))
            .count();
      });
}

}  // namespace culvert::app
