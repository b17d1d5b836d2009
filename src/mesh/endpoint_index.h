// Each service's endpoints, grouped so that choosing one does not mean visiting them all.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "mesh/hash_trie.h"
#include "mesh/model.h"

namespace culvert::mesh {

// A tier is the set of scopes in which an endpoint must equal the client. It has one bit for each
// LoadBalancing::Scope.
using Tier = std::uint8_t;
inline constexpr Tier kAnywhere = 0;

// Lists the tiers that a service tries, best first. Each is looked at only if those before it had
// nothing to offer, so it does no harm that it includes their endpoints.
class Tiers {
 public:
  explicit Tiers(const LoadBalancing& balancing);

  [[nodiscard]] const Tier* begin() const { return tiers_.data(); }
  [[nodiscard]] const Tier* end() const { return tiers_.data() + count_; }

 private:
  // Six scopes give six tiers on the client's network, five off it, and kAnywhere.
  std::array<Tier, 12> tiers_{};
  std::size_t count_ = 0;
};

struct Member {
  Endpoint endpoint;
  std::uint32_t weight = 0;  // The workload's capacity, or 0 if the health policy excludes it.

  // A pool is found by a hash, so check this of whatever it yields.
  [[nodiscard]] bool IsIn(const Service& service, Tier tier, const Workload& client) const;
  [[nodiscard]] bool IsIn(const NamespacedHostname& service) const {
    return endpoint.membership->service == service;
  }
};

using Pool = HashTrie<Member>;

// Holds a pool of all members for each service, whether or not its record has arrived, and a pool
// for each place in each of its tiers. Workloads must outlive their entries.
class EndpointIndex {
 public:
  // `balancing` is the service's current setting, or the default if it has no record.
  void Add(const Endpoint& endpoint, const LoadBalancing& balancing);
  void Remove(const Endpoint& endpoint, const LoadBalancing& balancing);
  void Regroup(const NamespacedHostname& service, const LoadBalancing& from,
               const LoadBalancing& to);

  // Returns the members that share `tier` with `client`, or null if there are none.
  [[nodiscard]] const Pool* Find(const Service& service, Tier tier, const Workload& client) const;
  [[nodiscard]] const Pool* FindAll(const Service& service) const;

 private:
  HashTrie<Pool> pools_;
};

}  // namespace culvert::mesh
