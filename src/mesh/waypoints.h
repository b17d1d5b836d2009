// What a reference to a waypoint or to a network gateway stands for. Private to this folder.
#pragma once

#include <string_view>

#include "base/random.h"
#include "mesh/model.h"
#include "mesh/snapshot.h"

namespace culvert::mesh {

// At most one is set.
struct Referent {
  const Service* service = nullptr;
  const Workload* workload = nullptr;
};

[[nodiscard]] Referent Dereference(const Snapshot& mesh, const Gateway& gateway,
                                   std::string_view client_ns);

// Whether `workload` is the waypoint, or a member of its service. Health plays no part: a waypoint
// that is shutting down still has connections to finish.
[[nodiscard]] bool ServesAs(const Snapshot& mesh, const Gateway& waypoint,
                            const Workload& workload);
// The same, for any of a service's waypoints.
[[nodiscard]] bool IsWaypointOf(const Snapshot& mesh, const Service& service,
                                const Workload& workload);

// One of the service's waypoints, by weight; null if it has none.
[[nodiscard]] const Gateway* SampleWaypoint(const Service& service, Random& random);

}  // namespace culvert::mesh
