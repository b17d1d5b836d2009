// Services by the addresses and prefixes that they claim. Several may claim the same.
#pragma once

#include <cstddef>
#include <map>
#include <string_view>
#include <utility>

#include "base/address.h"
#include "mesh/hash.h"
#include "mesh/hash_trie.h"
#include "mesh/model.h"

namespace culvert::mesh {

// Services must outlive their entries.
class ServiceAddresses {
 public:
  void Add(const Service& service);
  void Remove(const Service& service);

  template <typename Visitor>
  void ForEachExact(std::string_view network, const IpAddress& ip, const Visitor& visit) const {
    exact_.ForEachUnder(Hash(network, ip), [&](const Service* service) {
      if (service->HasVip(network, ip)) visit(*service);
    });
  }

  // Visits each service with the length of its prefix. Costs one lookup for each length in use.
  template <typename Visitor>
  void ForEachCovering(std::string_view network, const IpAddress& ip, const Visitor& visit) const {
    for (const auto& in_use : prefix_lengths_) {
      if (in_use.first.first != ip.family()) continue;
      const unsigned length = in_use.first.second;
      const auto covers = [&](const NetworkCidr& vip) {
        return vip.cidr.prefix_length() == length && vip.cidr.Contains(ip) &&
               vip.network == network;
      };
      prefixes_.ForEachUnder(Hash(network, ip.Masked(length), length), [&](const Prefix& prefix) {
        if (covers(*prefix.vip)) visit(*prefix.service, length);
      });
    }
  }

 private:
  struct Prefix {
    const Service* service;
    const NetworkCidr* vip;
  };

  HashTrie<const Service*> exact_;
  HashTrie<Prefix> prefixes_;
  std::map<std::pair<Family, unsigned>, std::size_t> prefix_lengths_;  // Prefixes per length.
};

}  // namespace culvert::mesh
