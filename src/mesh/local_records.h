// What the Store counts about the workloads on this node.
#pragma once

#include <cstddef>
#include <map>
#include <unordered_map>
#include <vector>

#include "base/spiffe_id.h"
#include "mesh/indexes.h"
#include "mesh/model.h"

namespace culvert::mesh {

// Tracks which identities need a certificate. Only the net change between two reports counts, so
// replacing a record, or a pod by another, drops no certificate.
class LocalIdentities {
 public:
  void Add(const Workload& workload);
  void Remove(const Workload& workload);

  struct Changes {
    std::vector<SpiffeId> to_prefetch;
    std::vector<SpiffeId> to_forget;
  };
  [[nodiscard]] Changes TakeChanges();

 private:
  struct Uses {
    std::size_t workloads = 0;
    std::size_t tunnelled = 0;
  };

  Uses& Touch(const SpiffeId& identity);

  std::unordered_map<SpiffeId, Uses> uses_;
  std::map<SpiffeId, Uses> at_last_report_;  // It holds only the identities changed since then.
};

// Keeps Indexes::missing_policies up to date.
class NamedPolicies {
 public:
  explicit NamedPolicies(Indexes& indexes) : indexes_(&indexes) {}

  void Add(const Workload& workload);
  void Remove(const Workload& workload);
  // Call this when a policy has been added or removed.
  void Refresh(const Name& key);

 private:
  Indexes* indexes_;
  std::unordered_map<Name, std::size_t> uses_;
};

}  // namespace culvert::mesh
