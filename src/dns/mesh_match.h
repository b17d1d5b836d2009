// Finds the mesh record that a name refers to. The control plane sends Kubernetes Services and
// ServiceEntries alike, and any namespace may write an entry for any host. So a record counts as a
// Service only if its hostname lies in its own namespace; all others are called entries here.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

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

struct Match {
  const mesh::Service* service = nullptr;
  std::vector<const mesh::Workload*> members;  // Only a headless service has these.
  std::size_t candidate = 0;                   // The index of the name that matched.
  bool is_entry = false;
};

// A Service or one of its pods, under any candidate, comes before every entry.
[[nodiscard]] std::optional<Match> FindMatch(const MeshView& view,
                                             std::span<const std::string> candidates);

// Returns the Service whose full name is `hostname`, or null if the mesh has none.
[[nodiscard]] const mesh::Service* FindClusterService(const MeshView& view,
                                                      std::string_view hostname);

}  // namespace culvert::dns
