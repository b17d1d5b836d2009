// Ranks the services that share an address or a name. Private to this folder.
#pragma once

#include <cstdint>
#include <string_view>
#include <tuple>

#include "mesh/model.h"
#include "mesh/snapshot.h"

namespace culvert::mesh {

// Keeps the best of the services offered to it, as one client sees them.
class BestService {
 public:
  BestService(const Snapshot& mesh, std::string_view client_ns)
      : mesh_(&mesh), client_ns_(client_ns) {}

  // Kubernetes gave a Service its address, so no entry can have it, in any namespace.
  void OfferForAddress(const Service& service) { Keep(service, mesh_->IsKubernetes(service), 0); }
  // Offers a service that matched by name or by prefix.
  void Offer(const Service& service, unsigned prefix_length = 0) {
    Keep(service, /*assigned=*/false, prefix_length);
  }
  [[nodiscard]] const Service* get() const { return best_; }

 private:
  using Rank = std::tuple<bool, bool, unsigned, bool, bool, std::uint64_t>;

  void Keep(const Service& service, bool assigned, unsigned prefix_length) {
    if (!service.VisibleFrom(client_ns_)) return;
    const Rank rank(assigned, service.ns == client_ns_, prefix_length, mesh_->IsKubernetes(service),
                    service.canonical, ~service.derived.arrival);
    if (best_ != nullptr && rank <= rank_) return;
    best_ = &service;
    rank_ = rank;
  }

  const Snapshot* mesh_;
  std::string_view client_ns_;
  const Service* best_ = nullptr;
  Rank rank_;
};

}  // namespace culvert::mesh
