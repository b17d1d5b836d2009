// What a snapshot is made of. Private to this folder.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "mesh/endpoint_index.h"
#include "mesh/hash.h"
#include "mesh/hash_trie.h"
#include "mesh/model.h"
#include "mesh/policy.h"
#include "mesh/service_addresses.h"

namespace culvert::mesh {

struct KeyedPolicy {
  Name key;  // "namespace/name", as workloads refer to it.
  std::shared_ptr<const Policy> policy;
};

// A copy shares everything with the original. The first index of each kind owns the records, and
// the others point to them. Each comment says what is hashed.
struct Indexes {
  HashTrie<std::shared_ptr<const Workload>> workloads;  // uid
  HashTrie<const Workload*> workloads_by_ip;            // network, IP
  HashTrie<const Workload*> workloads_by_hostname;      // namespace, hostname
  HashTrie<const Workload*> local_workloads;            // namespace, name

  HashTrie<std::shared_ptr<const Service>> services;  // namespace, hostname
  HashTrie<const Service*> services_by_hostname;      // DNS name
  ServiceAddresses service_addresses;
  std::size_t sure_kubernetes_services = 0;
  EndpointIndex endpoints;

  HashTrie<KeyedPolicy> policies;              // key
  HashTrie<const Policy*> global_policies;     // namespace, name
  HashTrie<const Policy*> namespace_policies;  // namespace
  HashTrie<Name> missing_policies;             // key

  std::uint64_t policy_revision = 0;
  std::uint64_t local_revision = 0;

  [[nodiscard]] const Workload* FindWorkload(std::string_view uid) const {
    const auto* found = workloads.Find(Hash(uid), [&](const auto& it) { return it->uid == uid; });
    return found != nullptr ? found->get() : nullptr;
  }

  // Text is a Name, whose hash is at hand, or a string_view.
  template <typename Text>
  [[nodiscard]] const Service* FindService(const Text& ns, const Text& hostname) const {
    const auto* found = services.Find(Hash(ns, hostname), [&](const auto& it) {
      return it->ns == ns && it->hostname == hostname;
    });
    return found != nullptr ? found->get() : nullptr;
  }

  template <typename Visitor>
  void ForEachServiceNamed(std::string_view dns_name, const Visitor& visit) const {
    services_by_hostname.ForEachUnder(Hash(dns_name), [&](const Service* service) {
      if (service->derived.dns_name == dns_name) visit(*service);
    });
  }

  template <typename Text>
  [[nodiscard]] const Policy* FindPolicy(const Text& key) const {
    const auto* found = policies.Find(Hash(key), [&](const auto& it) { return it.key == key; });
    return found != nullptr ? found->policy.get() : nullptr;
  }
};

}  // namespace culvert::mesh
