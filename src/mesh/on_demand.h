// On-demand xDS: finding what a connection's route depends on and the mesh lacks.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/address.h"
#include "mesh/model.h"
#include "mesh/snapshot.h"

namespace culvert::mesh {

// Returns the name of a resource to ask for that is not among `requested`: the target, then its
// waypoints, then the gateways of a service's endpoints on other networks.
[[nodiscard]] std::optional<std::string> NextMissingResource(
    const Snapshot& mesh, const Workload& source, const SocketAddress& target,
    std::span<const std::string> requested);

}  // namespace culvert::mesh
