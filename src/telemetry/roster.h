// Tells from a series' labels whether its workloads, service and pod are still in the mesh.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>

#include "mesh/snapshot.h"
#include "telemetry/counter_table.h"

namespace culvert::telemetry {

class Roster {
 public:
  // It takes a look at every record, and keeps none.
  explicit Roster(const mesh::Snapshot& mesh);

  // One departed subject is enough. A workload of a cluster that the mesh does not list is unknown.
  [[nodiscard]] Presence operator()(std::span<const std::string> label_names,
                                    std::span<const std::string_view> values) const;

 private:
  // These hold hashes of labels. A collision only keeps a series.
  std::unordered_set<std::size_t> workloads_;
  std::unordered_set<std::size_t> clusters_;
  std::unordered_set<std::size_t> services_;
  std::unordered_set<std::size_t> pods_;
};

}  // namespace culvert::telemetry
