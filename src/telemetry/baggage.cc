#include "telemetry/baggage.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "base/text.h"

namespace culvert::telemetry {
namespace {

// Kubernetes allows no longer name. A longer value only costs memory in every series.
constexpr std::size_t kMaxValueBytes = 253;
constexpr std::size_t kUsualHeaderBytes = 256;

constexpr std::string_view kCluster = "k8s.cluster.name";
constexpr std::string_view kNamespace = "k8s.namespace.name";
constexpr std::string_view kService = "service.name";
constexpr std::string_view kVersion = "service.version";
constexpr std::string_view kRegion = "cloud.region";
constexpr std::string_view kZone = "cloud.availability_zone";
// The keys are in the order of mesh::WorkloadType.
constexpr std::array<std::string_view, 4> kWorkloadKeys = {
    "k8s.deployment.name", "k8s.cronjob.name", "k8s.pod.name", "k8s.job.name"};

std::string_view* FieldFor(Baggage& baggage, std::string_view key) {
  if (key == kCluster) return &baggage.cluster;
  if (key == kNamespace) return &baggage.ns;
  if (key == kService) return &baggage.canonical_name;
  if (key == kVersion) return &baggage.canonical_revision;
  if (key == kRegion) return &baggage.region;
  if (key == kZone) return &baggage.zone;
  const bool names_workload = std::ranges::find(kWorkloadKeys, key) != kWorkloadKeys.end();
  return names_workload ? &baggage.workload_name : nullptr;
}

void Append(std::string& header, std::string_view key, std::string_view value) {
  const auto breaks_syntax = [](unsigned char c) { return c <= ' ' || c == ',' || c == 0x7f; };
  if (value.empty() || value.size() > kMaxValueBytes || std::ranges::any_of(value, breaks_syntax)) {
    return;
  }
  if (!header.empty()) header += ',';
  header += key;
  header += '=';
  header += value;
}

}  // namespace

Baggage ParseBaggage(std::string_view header) {
  Baggage baggage;
  while (!header.empty()) {
    std::string_view value = TakeUntil(header, ',');
    std::string_view* field = FieldFor(baggage, Trim(TakeUntil(value, '=')));
    if (field != nullptr) *field = Trim(value).substr(0, kMaxValueBytes);
  }
  return baggage;
}

std::string FormatBaggage(const mesh::Workload& workload) {
  std::string header;
  header.reserve(kUsualHeaderBytes);
  Append(header, kCluster, workload.cluster_id);
  Append(header, kNamespace, workload.ns);
  Append(header, kWorkloadKeys[static_cast<std::size_t>(workload.workload_type)],
         workload.workload_name);
  Append(header, kService, workload.canonical_name);
  Append(header, kVersion, workload.canonical_revision);
  Append(header, kRegion, workload.locality.region);
  Append(header, kZone, workload.locality.zone);
  return header;
}

}  // namespace culvert::telemetry
