#include "admin/views/status.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <span>

#include "admin/views/certificate_status.h"
#include "admin/views/json.h"
#include "admin/views/machine_json.h"
#include "base/time_text.h"

namespace culvert::admin {
namespace {

struct PodSummary {
  std::string name;
  std::size_t connections = 0;
  std::size_t tunnels = 0;
};

using PodSummaries = std::map<std::string, PodSummary>;  // By uid.

const char* DirectionText(bool inbound) { return inbound ? "inbound" : "outbound"; }

// Reorders `items`.
template <typename T, typename Weight>
std::span<const T> Greatest(std::vector<T>& items, Weight weight) {
  const std::span<T> top = std::span(items).first(std::min(items.size(), kMaxStatusRows));
  std::ranges::partial_sort(items, items.begin() + std::ssize(top), std::greater(), weight);
  return top;
}

PodSummaries Summarise(const Status& status) {
  PodSummaries pods;
  for (const auto& entry : status.pods) {
    pods[entry.pod->uid()].name = entry.pod->ns() + '/' + entry.pod->name();
  }
  for (const auto& connection : status.traffic.connections) ++pods[connection.pod_uid].connections;
  for (const auto& tunnel : status.traffic.tunnels) ++pods[tunnel.pod_uid].tunnels;
  return pods;
}

Json PodRows(const Status& status, const PodSummaries& pods) {
  Json rows = Json::array();
  for (const auto& entry : status.pods) {
    const PodSummary& summary = pods.at(entry.pod->uid());
    rows.push_back({{"pod", summary.name},
                    {"serviceAccount", entry.pod->service_account()},
                    {"state", entry.failure ? "Pending" : "Up"},
                    {"connections", summary.connections},
                    {"tunnels", summary.tunnels},
                    {"error", entry.failure.value_or("")}});
  }
  return rows;
}

Json TunnelRows(std::vector<proxy::TunnelStatus>& tunnels, const PodSummaries& pods) {
  Json rows = Json::array();
  for (const auto& tunnel : Greatest(tunnels, &proxy::TunnelStatus::streams)) {
    rows.push_back({{"pod", pods.at(tunnel.pod_uid).name},
                    {"direction", DirectionText(tunnel.inbound)},
                    {"peer", tunnel.peer.ToString()},
                    {"peerIdentity", tunnel.peer_identity},
                    {"streams", tunnel.streams},
                    {"retiring", tunnel.retiring}});
  }
  return rows;
}

Json ConnectionRows(std::vector<proxy::ConnectionStatus>& connections, const PodSummaries& pods) {
  constexpr std::array kProtocols = {"TCP", "HBONE",
                                     "DOUBLEHBONE"};  // The order is proxy::Protocol's.
  const auto bytes = [](const auto& c) { return c.client_bytes + c.server_bytes; };
  Json rows = Json::array();
  for (const auto& connection : Greatest(connections, bytes)) {
    rows.push_back({{"pod", pods.at(connection.pod_uid).name},
                    {"direction", DirectionText(connection.inbound)},
                    {"source", connection.source.ToString()},
                    {"originalDestination", connection.original_destination},
                    {"destination", connection.actual_destination.ToString()},
                    {"protocol", kProtocols[static_cast<std::size_t>(connection.protocol)]},
                    {"clientBytes", connection.client_bytes},
                    {"serverBytes", connection.server_bytes},
                    {"ageSeconds", floor<std::chrono::seconds>(connection.age).count()}});
  }
  return rows;
}

Json RefusalRows(std::vector<proxy::RefusalStatus>& refusals) {
  Json rows = Json::array();
  for (const auto& refusal : Greatest(refusals, &proxy::RefusalStatus::time)) {
    rows.push_back({{"time", TimeText(refusal.time)},
                    {"direction", DirectionText(refusal.inbound)},
                    {"source", refusal.source.ToString()},
                    {"destination", refusal.destination.ToString()},
                    {"reason", refusal.reason},
                    {"error", refusal.error}});
  }
  return rows;
}

}  // namespace

std::string StatusJson(Status status) {
  const PodSummaries pods = Summarise(status);
  proxy::Inspection& traffic = status.traffic;
  const char* xds = status.xds_connected == true ? "connected" : "disconnected";
  return ToText({{"version", CULVERT_VERSION},
                 {"ready", status.pending.empty()},
                 {"waitingFor", status.pending},
                 {"engine", status.engine},
                 {"workers", status.workers},
                 {"xds", status.xds_connected ? xds : "off"},
                 {"missingPolicies", status.missing_policies},
                 {"openTunnels", traffic.tunnels.size()},
                 {"openConnections", traffic.connections.size()},
                 {"localConfiguration", LocalConfigJson(status.circumstances.local_config)},
                 {"machine", MachineJson(status.circumstances.machine)},
                 {"pods", PodRows(status, pods)},
                 {"certificates",
                  CertificateRows(status.certificates, std::chrono::system_clock::now())},
                 {"roots", RootRows(status.certificates)},
                 {"revocations", RevocationsJson(status.revocations)},
                 {"busiestTunnels", TunnelRows(traffic.tunnels, pods)},
                 {"busiestConnections", ConnectionRows(traffic.connections, pods)},
                 {"recentRefusals", RefusalRows(traffic.refusals)}}) +
         '\n';
}

}  // namespace culvert::admin
