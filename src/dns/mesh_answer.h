// What the mesh says about a name, as a pure function.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "dns/message.h"
#include "dns/options.h"
#include "mesh/snapshot.h"

namespace culvert::dns {

// The mesh as one client sees it.
struct MeshView {
  const mesh::Snapshot& mesh;
  const mesh::Workload& client;
  const Options& options;
  std::span<const std::string> search_domains;
};

// Nothing if the query is for a resolver to answer.
[[nodiscard]] std::optional<Answer> AnswerFromMesh(const MeshView& view, const Query& query);

}  // namespace culvert::dns
