#include "app/xds_metrics.h"

#include <utility>

namespace culvert::app {
namespace {

using telemetry::Sample;

// Every series is there from the start, so that a rate sees its first step.
Sample Labelled(const char* label, std::string_view value, std::uint64_t count) {
  return {{{label, std::string(value)}}, static_cast<double>(count)};
}

}  // namespace

void AddXdsMetrics(telemetry::Registry& registry, const xds::Stats& stats,
                   const control::Scheduler& clock) {
  const auto by_type = [&](telemetry::MetricFamily family, std::uint64_t xds::TypeStats::* count) {
    registry.AddSamples(std::move(family), [&stats, count] {
      return std::vector{Labelled("url", xds::kAddressType, stats.addresses.*count),
                         Labelled("url", xds::kAuthorizationType, stats.authorizations.*count)};
    });
  };
  by_type({"istio_xds_message_total", "xDS responses received."}, &xds::TypeStats::messages);
  by_type({"istio_xds_message_bytes_total", "Bytes of the resources in xDS responses."},
          &xds::TypeStats::message_bytes);
  by_type({"culvert_xds_rejected_resources_total", "xDS resources that were refused."},
          &xds::TypeStats::rejected_resources);
  registry.AddSamples(
      {"istio_xds_connection_terminations_total", "xDS streams that ended or failed to start."},
      [&ends = stats.terminations] {
        return std::vector{Labelled("reason", "ConnectionError", ends.connection_error),
                           Labelled("reason", "Reconnect", ends.reconnect),
                           Labelled("reason", "Complete", ends.complete),
                           Labelled("reason", "Error", ends.error)};
      });

  constexpr auto kGauge = telemetry::MetricType::kGauge;
  registry.AddValue({"culvert_xds_connected", "Whether an xDS stream is up and in step.", kGauge},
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
