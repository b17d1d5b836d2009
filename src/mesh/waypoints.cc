#include "mesh/waypoints.h"

#include <algorithm>
#include <cstdint>
#include <variant>

#include "mesh/indexes.h"
#include "mesh/ownership.h"

namespace culvert::mesh {

ResolvedGateway ResolveGateway(const Snapshot& mesh, const Gateway& gateway,
                               std::string_view client_ns) {
  if (const auto* host = std::get_if<NamespacedHostname>(&gateway.destination)) {
    if (const Service* service = mesh.indexes().FindService(host->ns, host->hostname)) {
      return {.service = service};
    }
    return {.workload = mesh.FindWorkloadByHostname(host->ns, host->hostname)};
  }
  const auto& [network, ip] = std::get<NetworkAddress>(gateway.destination);
  const Owner owner = FindOwner(mesh, network, {ip, gateway.hbone_port}, client_ns);
  if (owner.service != nullptr && !owner.service->IsPassthrough())
    return {.service = owner.service};
  return {.workload = mesh.FindWorkloadByIp(network, ip)};
}

bool ServesAs(const Snapshot& mesh, const Gateway& waypoint, const Workload& workload) {
  const ResolvedGateway resolved = ResolveGateway(mesh, waypoint, workload.ns);
  if (resolved.service != nullptr) {
    return workload.FindMembership(resolved.service->ns, resolved.service->hostname) != nullptr;
  }
  // Two records may describe one pod, as a WorkloadEntry beside it does.
  return resolved.workload != nullptr && resolved.workload->network == workload.network &&
         (resolved.workload->uid == workload.uid ||
          (resolved.workload->identity() == workload.identity() &&
           std::ranges::any_of(resolved.workload->ips,
                               [&](const IpAddress& ip) { return workload.HasIp(ip); })));
}

bool IsWaypointOf(const Snapshot& mesh, const Service& service, const Workload& workload) {
  // A waypoint of weight 0 counts too: its clients may not have heard of the new weights yet.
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
