#include "mesh/waypoints.h"

#include <algorithm>
#include <cstdint>
#include <variant>

#include "mesh/indexes.h"

namespace culvert::mesh {

Referent Dereference(const Snapshot& mesh, const Gateway& gateway, std::string_view client_ns) {
  if (const auto* host = std::get_if<NamespacedHostname>(&gateway.destination)) {
    if (const Service* service = mesh.indexes().FindService(host->ns, host->hostname)) {
      return {.service = service};
    }
    return {.workload = mesh.FindWorkloadByHostname(host->ns, host->hostname)};
  }
  const auto& [network, ip] = std::get<NetworkAddress>(gateway.destination);
  const Service* service = mesh.FindServiceByIp(network, ip, client_ns);
  if (service != nullptr && service->load_balancing.mode == LoadBalancing::Mode::kPassthrough) {
    service = nullptr;
  }
  if (service != nullptr && service->HasVip(network, ip)) return {.service = service};
  // A prefix that merely covers a workload's address does not hide the workload.
  if (const Workload* workload = mesh.FindWorkloadByIp(network, ip)) return {.workload = workload};
  return {.service = service};
}

bool ServesAs(const Snapshot& mesh, const Gateway& waypoint, const Workload& workload) {
  const Referent referent = Dereference(mesh, waypoint, workload.ns);
  if (referent.service != nullptr) {
    return workload.FindMembership(referent.service->ns, referent.service->hostname) != nullptr;
  }
  // Two records may describe one pod, as a WorkloadEntry beside it does.
  return referent.workload != nullptr && referent.workload->network == workload.network &&
         (referent.workload->uid == workload.uid ||
          (referent.workload->identity() == workload.identity() &&
           std::ranges::any_of(referent.workload->ips,
                               [&](const IpAddress& ip) { return workload.HasIp(ip); })));
}

bool IsWaypointOf(const Snapshot& mesh, const Service& service, const Workload& workload) {
  // One of weight 0 counts too: its clients may not have heard of the new weights yet.
  return (service.waypoint && ServesAs(mesh, *service.waypoint, workload)) ||
         std::ranges::any_of(service.weighted_waypoints, [&](const WeightedWaypoint& weighted) {
           return ServesAs(mesh, weighted.destination, workload);
         });
}

const Gateway* SampleWaypoint(const Service& service, Random& random) {
  const Gateway* chosen = service.waypoint.get();
  std::uint64_t total = 0;
  for (const WeightedWaypoint& weighted : service.weighted_waypoints) {
    total += weighted.weight;
    if (weighted.weight > 0 && random.Below(total) < weighted.weight) {
      chosen = &weighted.destination;
    }
  }
  return chosen;
}

}  // namespace culvert::mesh
