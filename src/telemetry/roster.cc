#include "telemetry/roster.h"

#include <algorithm>
#include <functional>
#include <initializer_list>

namespace culvert::telemetry {
namespace {

constexpr std::string_view kUnknownValue = "unknown";

std::size_t HashOfLabels(std::initializer_list<std::string_view> values) {
  std::size_t hash = 0;
  for (const std::string_view value : values) {
    hash = (hash * 31) + std::hash<std::string_view>()(value.empty() ? kUnknownValue : value);
  }
  return hash;
}

}  // namespace

Roster::Roster(const mesh::Snapshot& mesh) {
  mesh.ForEachWorkload([&](const mesh::Workload& workload) {
    workloads_.insert(HashOfLabels(
        {workload.cluster_id, workload.ns, workload.workload_name, workload.canonical_revision}));
    clusters_.insert(HashOfLabels({workload.cluster_id}));
    if (mesh.FindLocalWorkload(workload.name, workload.ns, workload.service_account) != nullptr) {
      pods_.insert(HashOfLabels({workload.ns, workload.name}));
    }
  });
  mesh.ForEachService([this](const mesh::Service& service) {
    services_.insert(HashOfLabels({service.ns, service.hostname}));
  });
}

Presence Roster::operator()(std::span<const std::string> label_names,
                            std::span<const std::string_view> values) const {
  const auto label = [&](std::string_view prefix, std::string_view rest) {
    const auto found = std::ranges::find_if(label_names, [&](std::string_view name) {
      return name.starts_with(prefix) && name.substr(prefix.size()) == rest;
    });
    const auto index = static_cast<std::size_t>(found - label_names.begin());
    return index < values.size() ? values[index] : kUnknownValue;
  };
  bool named = false;
  bool foreign = false;
  bool departed = false;
  const auto look_up = [&](const auto& listed, std::initializer_list<std::string_view> labels) {
    named = true;
    departed = departed || !listed.contains(HashOfLabels(labels));
  };
  for (const std::string_view end : {"source_", "destination_"}) {
    const std::string_view ns = label(end, "workload_namespace");
    const std::string_view cluster = label(end, "cluster");
    if (ns == kUnknownValue) continue;
    if (clusters_.contains(HashOfLabels({cluster}))) {
      look_up(workloads_, {cluster, ns, label(end, "workload"), label(end, "canonical_revision")});
    } else {
      foreign = true;
    }
  }
  if (const std::string_view host = label("destination_", "service"); host != kUnknownValue) {
    look_up(services_, {label("destination_", "service_namespace"), host});
  }
  if (const std::string_view pod = label("pod_", "name"); pod != kUnknownValue) {
    look_up(pods_, {label("pod_", "namespace"), pod});
  }
  if (departed) return Presence::kDeparted;
  return named && !foreign ? Presence::kPresent : Presence::kUnknown;
}

}  // namespace culvert::telemetry
