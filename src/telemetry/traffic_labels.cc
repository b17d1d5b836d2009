#include "telemetry/traffic_labels.h"

#include <algorithm>
#include <iterator>

namespace culvert::telemetry {
namespace {

std::array<std::string_view, 2> RegionAndZone(const ConnectionEnd& end) {
  if (end.workload != nullptr) {
    return {end.workload->locality.region, end.workload->locality.zone};
  }
  if (end.baggage != nullptr) return {end.baggage->region, end.baggage->zone};
  return {};
}

const SpiffeId* DestinationPrincipal(const ConnectionEnd& destination) {
  if (destination.identity != nullptr) return destination.identity;
  return destination.workload != nullptr ? destination.workload->identity() : nullptr;
}

}  // namespace

std::vector<std::string> EndLabelNames(std::string_view prefix) {
  std::vector<std::string> names;
  for (const char* suffix : {"workload", "canonical_service", "canonical_revision",
                             "workload_namespace", "principal", "app", "version", "cluster"}) {
    names.push_back(std::string(prefix) + suffix);
  }
  return names;
}

std::vector<std::string> TrafficLabelNames() {
  std::vector<std::string> names = {"reporter"};
  std::ranges::move(EndLabelNames("source_"), std::back_inserter(names));
  names.insert(names.end(), {"destination_service", "destination_service_namespace",
                             "destination_service_name"});
  std::ranges::move(EndLabelNames("destination_"), std::back_inserter(names));
  names.insert(names.end(), {"request_protocol", "connection_security_policy", "source_region",
                             "source_zone", "destination_region", "destination_zone"});
  return names;
}

std::string_view Reporter(Direction direction) {
  return direction == Direction::kOutbound ? "source" : "destination";
}

EndLabels LabelsOf(const ConnectionEnd& end, const SpiffeId* principal) {
  EndLabels labels;
  if (const mesh::Workload* w = end.workload) {
    labels = {w->workload_name,  w->canonical_name,     w->canonical_revision, w->ns, {},
              w->canonical_name, w->canonical_revision, w->cluster_id};
  } else if (const Baggage* b = end.baggage) {
    labels = {b->workload_name,
              b->canonical_name,
              b->canonical_revision,
              b->ns,
              {},
              b->workload_name,
              b->canonical_revision,
              b->cluster};
  }
  if (principal != nullptr) labels[label::kPrincipal] = principal->uri();
  return labels;
}

TrafficLabels LabelsOf(const ConnectionInfo& info) {
  TrafficLabels labels;
  const auto put = [&labels](std::size_t at, const auto& values) {
    std::ranges::copy(values, &labels[at]);
  };
  labels.front() = Reporter(info.direction);
  put(label::kSource, LabelsOf(info.source, info.mutual_tls ? info.source.identity : nullptr));
  if (const mesh::Service* service = info.service) {
    put(label::kService,
        std::array<std::string_view, 3>{service->hostname, service->ns, service->name});
  }
  put(label::kDestination, LabelsOf(info.destination, DestinationPrincipal(info.destination)));
  labels[label::kSecurityPolicy - 1] = "tcp";
  if (info.mutual_tls) labels[label::kSecurityPolicy] = "mutual_tls";
  put(label::kSecurityPolicy + 1, RegionAndZone(info.source));
  put(label::kSecurityPolicy + 3, RegionAndZone(info.destination));
  return labels;
}

}  // namespace culvert::telemetry
