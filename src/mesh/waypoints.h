// Resolves references to waypoints and network gateways. Private to this folder.
#pragma once

#include <string_view>

#include "base/random.h"
#include "mesh/model.h"
#include "mesh/snapshot.h"

namespace culvert::mesh {

// A reference resolves to a service, a workload or neither.
struct ResolvedGateway {
  const Service* service = nullptr;
  const Workload* workload = nullptr;
};

[[nodiscard]] ResolvedGateway ResolveGateway(const Snapshot& mesh, const Gateway& gateway,
                                             std::string_view client_ns);

// Returns whether `workload` is the waypoint, or a member of its service. Health plays no part: a
// waypoint that is shutting down still has connections to finish.
[[nodiscard]] bool ServesAs(const Snapshot& mesh, const Gateway& waypoint,
                            const Workload& workload);
// Does the same for any of a service's waypoints.
[[nodiscard]] bool IsWaypointOf(const Snapshot& mesh, const Service& service,
                                const Workload& workload);

// Picks one of the service's waypoints by weight. Returns null if it has none.
[[nodiscard]] const Gateway* SampleWaypoint(const Service& service, Random& random);

}  // namespace culvert::mesh
