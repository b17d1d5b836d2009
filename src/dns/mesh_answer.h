// Answers a query from the mesh, as a pure function.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dns/mesh_match.h"
#include "dns/message.h"

namespace culvert::dns {

// The cluster's DNS has names that the mesh never hears of, such as ExternalName Services and the
// hostnames of pods. So an answer from the mesh may depend on what the resolver says.
struct MeshAnswer {
  Answer answer;
  // The query is forwarded, and `answer` only takes the place of NXDOMAIN.
  bool is_fallback = false;
  // If the resolver knows one of these names, the query is forwarded and `answer` is not used.
  std::vector<std::string> possible_collisions;
  // If true, `answer` is used when the resolver fails.
  bool survives_failure = true;
};

// Returns nullopt if only a resolver can answer the query.
[[nodiscard]] std::optional<MeshAnswer> AnswerFromMesh(const MeshView& view, const Query& query);

}  // namespace culvert::dns
