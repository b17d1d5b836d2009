// Follows a hypothetical connection through the data path's own decisions.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "admin/views/machine_state.h"
#include "base/address.h"
#include "base/error.h"
#include "base/failure.h"
#include "base/spiffe_id.h"
#include "mesh/authorization.h"
#include "mesh/model.h"
#include "mesh/settings.h"
#include "mesh/snapshot.h"

namespace culvert::admin {

// The side that opens a connection.
struct Client {
  const mesh::Workload* workload = nullptr;  // Null if the mesh does not know it.
  IpAddress ip;
  const SpiffeId* identity = nullptr;  // Null if it presents none.
};

// What the proxy in front of `workload` decides about a connection from `peer`.
struct InboundDecision {
  const mesh::Workload* workload = nullptr;
  Client peer;
  mesh::ConnectionFacts facts;
  std::optional<mesh::Verdict> verdict;  // Unset if it is refused before any policy applies.
  std::optional<Failure> failure;        // Set unless it is admitted.
};

struct ExplainedEndpoint {
  const mesh::Workload* workload = nullptr;
  std::uint16_t port = 0;
  std::optional<InboundDecision> decision;  // Unset for a waypoint, and on another network.
};

// It points into the snapshot.
struct Explanation {
  Client from;
  SocketAddress to;
  std::string_view route;
  std::string reason;
  const mesh::Service* service = nullptr;
  std::string gateway;
  std::vector<ExplainedEndpoint> endpoints;  // By uid.
  std::set<SpiffeId> identities;
  std::optional<InboundDecision> decision;  // The first refusal, or else the first of all.
  std::vector<std::string> notes;
};

[[nodiscard]] Result<Explanation> BuildExplanation(const mesh::Snapshot& mesh,
                                                   const mesh::Settings& settings,
                                                   std::string_view from, std::string_view to,
                                                   const Circumstances& circumstances);

}  // namespace culvert::admin
