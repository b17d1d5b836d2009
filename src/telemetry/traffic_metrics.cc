// The tables behind Recorder, and the families that show them.

#include <algorithm>
#include <array>
#include <utility>

#include "telemetry/registry.h"
#include "telemetry/traffic.h"
#include "telemetry/traffic_labels.h"

namespace culvert::telemetry {
namespace {

// The names are in the order of Flag.
constexpr std::array<std::string_view, 7> kFlagNames = {
    "-",      "DENY", "NETWORK_POLICY", "IDENTITY_ERROR", "H2_HANDSHAKE_FAILURE", "CERT_REVOKED",
    "CONNECT"};
static_assert(kFlagNames.size() == static_cast<std::size_t>(Flag::kConnect) + 1);

Sample Flagged(Labels labels, std::string_view flag, std::uint64_t value) {
  labels.insert(labels.begin() + label::kSecurityPolicy, {"response_flags", std::string(flag)});
  return MakeSample(std::move(labels), value);
}

Registry::RowReader OneColumn(ConnectionRecord::Column column) {
  return [column](const Labels& labels, auto totals, auto& out) {
    out.push_back(Flagged(labels, kFlagNames.front(), totals[column]));
  };
}

Registry::RowReader EndsFrom(Flag first) {
  return [first](const Labels& labels, auto totals, auto& out) {
    for (auto flag = static_cast<std::size_t>(first); flag < kFlagNames.size(); ++flag) {
      const std::uint64_t count = totals[ConnectionRecord::kClosed + flag];
      if (count > 0) out.push_back(Flagged(labels, kFlagNames[flag], count));
    }
  };
}

void ReadSockets(const Labels& /*labels*/, std::span<const std::uint64_t> totals,
                 std::vector<Sample>& out) {
  for (const Direction direction : {Direction::kOutbound, Direction::kInbound}) {
    // Workers are read one after another, so a socket's close can be seen without its opening.
    const auto open = static_cast<std::int64_t>(totals[static_cast<std::size_t>(direction)]);
    out.push_back(MakeSample({{"reporter", std::string(Reporter(direction))}},
                             static_cast<std::uint64_t>(std::max<std::int64_t>(open, 0))));
  }
}

std::vector<std::string> LookupLabelNames() {
  std::vector<std::string> names = EndLabelNames("source_");
  names.emplace_back("hostname");
  return names;
}

}  // namespace

TrafficMetrics::TrafficMetrics(Registry& registry)
    : connections_(
          registry.AddTable(TrafficLabelNames(), ConnectionRecord::kClosed + kFlagNames.size())),
      sockets_(registry.AddTable({}, 2)),
      lookups_(registry.AddTable(LookupLabelNames(), 1)) {
  // Families are read in turn while traffic flows. In this order a page never shows more failures
  // than ends, or more ends than openings.
  registry.AddRows({"istio_tcp_connections_failed_total", "Connections that ended in a failure."},
                   connections_, EndsFrom(Flag::kDeny));
  registry.AddRows({"istio_tcp_connections_closed_total", "Connections that have ended."},
                   connections_, EndsFrom(Flag::kNone));
  registry.AddRows({"istio_tcp_connections_opened_total", "Connections that were given a route."},
                   connections_, OneColumn(ConnectionRecord::kOpened));
  registry.AddRows({"istio_tcp_received_bytes_total", "Payload bytes from clients to servers."},
                   connections_, OneColumn(ConnectionRecord::kClientBytes));
  registry.AddRows({"istio_tcp_sent_bytes_total", "Payload bytes from servers to clients."},
                   connections_, OneColumn(ConnectionRecord::kServerBytes));
  registry.AddRows({"istio_tcp_sockets_open", "Accepted sockets that are open.", MetricType::Gauge},
                   sockets_, ReadSockets);
  registry.AddColumn(
      {"istio_on_demand_dns_total", "Connections to workloads that are addressed by hostname."},
      lookups_, 0);
}

Recorder::Recorder(TrafficMetrics& metrics)
    : connections_(metrics.connections_),
      lookups_(metrics.lookups_),
      socket_shard_(metrics.sockets_),
      sockets_(socket_shard_.Open({})) {}

void Recorder::CountOnDemandDns(const mesh::Workload& source, std::string_view hostname) {
  std::array<std::string_view, label::kPerEnd + 1> labels;
  std::ranges::copy(LabelsOf({.workload = &source}, source.identity()), labels.begin());
  labels.back() = hostname;
  lookups_.Open(labels)[0].Add();
}

}  // namespace culvert::telemetry
