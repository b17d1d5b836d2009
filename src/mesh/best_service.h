// Ranks the services that share an address or a name. Private to this folder.
#pragma once

#include <cstdint>
#include <string_view>
#include <tuple>

#include "mesh/model.h"

namespace culvert::mesh {

// Keeps the best of the services offered to it, as one client sees them.
class BestService {
 public:
  explicit BestService(std::string_view client_ns) : client_ns_(client_ns) {}

  // Kubernetes gave a Service its address, so no entry can have it, in any namespace.
  void OfferForAddress(const Service& service) { Keep(service, service.derived.origin, 0); }
  // For a name or a prefix.
  void Offer(const Service& service, unsigned prefix_length = 0) {
    Keep(service, ServiceOrigin::kEntry, prefix_length);
  }
  [[nodiscard]] const Service* get() const { return best_; }

 private:
  using Rank = std::tuple<ServiceOrigin, bool, unsigned, ServiceOrigin, bool, std::uint64_t>;

  void Keep(const Service& service, ServiceOrigin precedence, unsigned prefix_length) {
    if (!service.VisibleFrom(client_ns_)) return;
    const Rank rank(precedence, service.ns == client_ns_, prefix_length, service.derived.origin,
                    service.canonical, ~service.derived.arrival);
    if (best_ != nullptr && rank <= rank_) return;
    best_ = &service;
    rank_ = rank;
  }

  std::string_view client_ns_;
  const Service* best_ = nullptr;
  Rank rank_;
};

}  // namespace culvert::mesh
