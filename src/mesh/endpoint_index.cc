#include "mesh/endpoint_index.h"

#include <bit>
#include <utility>
#include <vector>

#include "mesh/hash.h"

namespace culvert::mesh {
namespace {

using Scope = LoadBalancing::Scope;

constexpr Tier TierOf(Scope scope) { return static_cast<Tier>(1U << std::to_underlying(scope)); }

const Name& PlaceOf(const Workload& workload, Scope scope) {
  switch (scope) {
    case Scope::kRegion:
      return workload.locality.region;
    case Scope::kZone:
      return workload.locality.zone;
    case Scope::kSubzone:
      return workload.locality.subzone;
    case Scope::kNode:
      return workload.node;
    case Scope::kCluster:
      return workload.cluster_id;
    case Scope::kNetwork:
      return workload.network;
  }
  std::unreachable();
}

template <typename Visitor>
void ForEachScope(Tier tier, const Visitor& visit) {
  for (unsigned rest = tier; rest != 0; rest &= rest - 1) {
    visit(static_cast<Scope>(std::countr_zero(rest)));
  }
}

std::uint64_t PoolHash(const Name& ns, const Name& hostname, Tier tier, const Workload& workload) {
  std::uint64_t hash = Hash(ns, hostname);
  ForEachScope(tier, [&](Scope scope) { hash = Hash(hash + tier, PlaceOf(workload, scope)); });
  return hash;
}

template <typename Visitor>
void ForEachPoolOf(const Endpoint& endpoint, const LoadBalancing& balancing, const Visitor& visit) {
  const auto& [ns, hostname] = endpoint.membership->service;
  visit(Hash(ns, hostname));
  for (const Tier tier : Tiers(balancing)) {
    if (tier != kAnywhere) visit(PoolHash(ns, hostname, tier, *endpoint.workload));
  }
}

}  // namespace

Tiers::Tiers(const LoadBalancing& balancing) {
  // `runs` holds each prefix of the preferences, shortest first. A repeated scope adds nothing.
  std::array<Tier, 6> runs{};
  std::size_t run_count = 0;
  Tier all = kAnywhere;
  for (const Scope scope : balancing.preferences) {
    if ((all & TierOf(scope)) != 0) continue;
    all |= TierOf(scope);
    runs.at(run_count++) = all;
  }
  if (balancing.mode == LoadBalancing::Mode::kFailover) {
    for (std::size_t i = run_count; i > 0; --i) tiers_.at(count_++) = runs.at(i - 1);
    // With the network first, the other preferences still rank the endpoints of other networks.
    if (runs[0] == TierOf(Scope::kNetwork)) {
      for (std::size_t i = run_count; i > 1; --i) tiers_.at(count_++) = runs.at(i - 1) ^ runs[0];
    }
  }
  tiers_.at(count_++) = balancing.mode == LoadBalancing::Mode::kStrict ? all : kAnywhere;
}

bool Member::IsIn(const Service& service, Tier tier, const Workload& client) const {
  const NamespacedHostname& key = endpoint.membership->service;
  bool same = key.ns == service.ns && key.hostname == service.hostname;
  ForEachScope(tier, [&](Scope scope) {
    same = same && PlaceOf(*endpoint.workload, scope) == PlaceOf(client, scope);
  });
  return same;
}

void EndpointIndex::Add(const Endpoint& endpoint, const LoadBalancing& balancing) {
  const Workload& workload = *endpoint.workload;
  const bool admitted = workload.healthy || balancing.allow_unhealthy;
  const Member member{.endpoint = endpoint, .weight = admitted ? workload.capacity : 0};
  ForEachPoolOf(endpoint, balancing, [&](std::uint64_t hash) {
    if (pools_.Find(hash) == nullptr) pools_.Insert(hash, {});
    pools_.Edit(hash).Insert(workload.derived.uid_hash, member);
  });
}

void EndpointIndex::Remove(const Endpoint& endpoint, const LoadBalancing& balancing) {
  ForEachPoolOf(endpoint, balancing, [&](std::uint64_t hash) {
    Pool& pool = pools_.Edit(hash);
    pool.Erase(endpoint.workload->derived.uid_hash, [&](const Member& member) {
      return member.endpoint.workload == endpoint.workload &&
             member.endpoint.membership == endpoint.membership;
    });
    if (pool.empty()) pools_.Erase(hash, [](const Pool&) { return true; });
  });
}

void EndpointIndex::Regroup(const NamespacedHostname& service, const LoadBalancing& from,
                            const LoadBalancing& to) {
  const Pool* all = pools_.Find(Hash(service.ns, service.hostname));
  if (all == nullptr || from == to) return;
  std::vector<Endpoint> endpoints;
  all->ForEach([&](const Member& member) {
    if (member.IsIn(service)) endpoints.push_back(member.endpoint);
  });
  for (const Endpoint& endpoint : endpoints) Remove(endpoint, from);
  for (const Endpoint& endpoint : endpoints) Add(endpoint, to);
}

const Pool* EndpointIndex::Find(const Service& service, Tier tier, const Workload& client) const {
  return pools_.Find(PoolHash(service.ns, service.hostname, tier, client));
}

const Pool* EndpointIndex::FindAll(const Service& service) const {
  return pools_.Find(Hash(service.ns, service.hostname));
}

}  // namespace culvert::mesh
