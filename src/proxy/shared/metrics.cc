#include "proxy/shared/metrics.h"

#include <string>

namespace culvert::proxy {
namespace {

constexpr std::size_t kRememberedRefusals = 20;
constexpr std::size_t kRememberedErrorBytes = 1024;  // A peer chooses part of the text.

constexpr std::size_t kTunnelsOpenColumn = 0;
constexpr std::size_t kTunnelsOpenedColumn = 1;
constexpr auto kConnectBoundsSeconds =
    std::to_array({0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0});
constexpr telemetry::DurationHistogram kConnectHistogram{kConnectBoundsSeconds, 2};

std::string_view DirectionLabel(Direction direction) {
  return direction == Direction::kInbound ? "inbound" : "outbound";
}

}  // namespace

Metrics::Metrics(telemetry::Registry& registry)
    : refusals_(registry.AddTable({"direction", "reason"}, 1)),
      directions_(
          registry.AddTable({"direction"}, kConnectHistogram.first + kConnectHistogram.width())),
      limits_(registry.AddTable({"limit", "pod_namespace", "pod_name"}, 1)),
      revocations_(registry.AddFamily<prometheus::Counter>(
          "istio_crl_policy_rejections_total",
          "Handshakes refused and tunnels cut because the peer is revoked.")),
      retries_(registry.AddFamily<prometheus::Counter>(
          "culvert_endpoint_retries_total",
          "Times that a connection went on to another of a service's endpoints.")),
      retirements_(registry.AddFamily<prometheus::Counter>(
          "culvert_tunnels_retired_total",
          "HBONE tunnels that were closed to new streams ahead of their time, by cause.")) {
  using telemetry::MetricType;
  registry.AddColumn({"culvert_connections_refused_total",
                      "Connections and tunnels that were not let through, by cause."},
                     refusals_, 0);
  registry.AddColumn({"culvert_tunnels_open", "HBONE tunnels that exist now.", MetricType::Gauge},
                     directions_, kTunnelsOpenColumn);
  registry.AddColumn({"culvert_tunnels_opened_total", "HBONE tunnels dialled or accepted."},
                     directions_, kTunnelsOpenedColumn);
  registry.AddHistogram(
      {"culvert_connect_duration_seconds",
       "Time from a connection's arrival until its destination answered.", MetricType::Histogram},
      directions_, kConnectHistogram);
  registry.AddColumn({"culvert_limits_reached_total",
                      "Times that a pod, or a peer of it, was slowed, refused or cut at a limit."},
                     limits_, 0);
}

WorkerMetrics::WorkerMetrics(Metrics& metrics)
    : shared_(metrics),
      refusals_(metrics.refusals_),
      directions_(metrics.directions_),
      limits_(metrics.limits_),
      direction_series_{directions_.Open(std::array{DirectionLabel(Direction::kOutbound)}),
                        directions_.Open(std::array{DirectionLabel(Direction::kInbound)})} {}

void WorkerMetrics::Refused(Reason reason, Direction direction, const SocketAddress& source,
                            const SocketAddress& destination, std::string_view error,
                            WallTime now) {
  refusals_.Open(std::array{DirectionLabel(direction), ToString(reason)})[0].Add();
  if (latest_.size() == kRememberedRefusals) latest_.pop_front();
  latest_.push_back({.time = now,
                     .reason = ToString(reason),
                     .inbound = direction == Direction::kInbound,
                     .source = source,
                     .destination = destination,
                     .error = std::string(error.substr(0, kRememberedErrorBytes))});
}

void WorkerMetrics::Connected(Direction direction, Duration setup_time) {
  kConnectHistogram.Observe(Of(direction), setup_time);
}

void WorkerMetrics::TunnelOpened(Direction direction) {
  Of(direction)[kTunnelsOpenColumn].Add();
  Of(direction)[kTunnelsOpenedColumn].Add();
}

void WorkerMetrics::TunnelClosed(Direction direction) {
  Of(direction)[kTunnelsOpenColumn].Subtract();
}

void WorkerMetrics::TunnelRetired(Direction direction, std::string_view reason) {
  shared_.retirements_
      .Add({{"direction", std::string(DirectionLabel(direction))}, {"reason", std::string(reason)}})
      .Increment();
}

void WorkerMetrics::EndpointRetried(Reason reason) {
  shared_.retries_.Add({{"reason", std::string(ToString(reason))}}).Increment();
}

void WorkerMetrics::LimitReached(std::string_view limit, std::string_view ns,
                                 std::string_view pod) {
  limits_.Open(std::array{limit, ns, pod})[0].Add();
}

void WorkerMetrics::PeerRevoked(Direction direction) {
  const char* reporter = direction == Direction::kInbound ? "destination" : "source";
  shared_.revocations_.Add({{"reporter", reporter}}).Increment();
}

}  // namespace culvert::proxy
