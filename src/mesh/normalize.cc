#include "mesh/normalize.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "base/text.h"
#include "mesh/hash.h"

namespace culvert::mesh {
namespace {

// Keeps the first item of each key, in order.
template <typename T, typename KeyOf>
void RemoveDuplicates(std::vector<T>& items, const KeyOf& key_of) {
  if (items.size() < 2) return;
  std::set<decltype(key_of(items.front()))> seen;
  std::vector<T> kept;
  for (const T& item : items) {
    if (seen.insert(key_of(item)).second) kept.push_back(item);
  }
  if (kept.size() != items.size()) items = std::move(kept);
}

std::pair<std::string_view, std::string_view> ServiceKeyOf(const Membership& membership) {
  return {membership.service.ns, membership.service.hostname};
}

void NormalizeLists(Workload& workload) {
  RemoveDuplicates(workload.ips, [](const IpAddress& ip) { return ip; });
  if (workload.services.size() > 1) {
    std::vector<Membership> services(workload.services.begin(), workload.services.end());
    RemoveDuplicates(services, ServiceKeyOf);
    std::ranges::sort(services, {}, ServiceKeyOf);
    workload.services = std::move(services);
  }
  if (List<Name>& policies = workload.authorization_policies; policies.size() > 1) {
    std::vector<Name> names(policies.begin(), policies.end());
    RemoveDuplicates(names, [](const Name& name) { return name.view(); });
    policies = std::move(names);
  }
}

Interned<SpiffeId> IdentityOf(const Workload& workload) {
  const IdentityParts parts{&workload.trust_domain, &workload.ns, &workload.service_account};
  if (Interned<SpiffeId> known = Interned<SpiffeId>::Find(parts)) return known;
  auto id = SpiffeId::Make(workload.trust_domain, workload.ns, workload.service_account);
  return id ? Interned(*std::move(id)) : Interned<SpiffeId>();
}

}  // namespace

void Normalize(Workload& workload) {
  static const Name kServiceAccount = "default";
  static const Name kTrustDomain = "cluster.local";
  static const Name kCluster = "Kubernetes";
  if (workload.service_account.empty()) workload.service_account = kServiceAccount;
  if (workload.trust_domain.empty()) workload.trust_domain = kTrustDomain;
  if (workload.cluster_id.empty()) workload.cluster_id = kCluster;
  NormalizeLists(workload);
  workload.derived = {.identity = IdentityOf(workload), .uid_hash = Hash(workload.uid)};
}

void Normalize(Service& service) {
  const auto is_one_host = [](const NetworkCidr& vip) {
    return vip.cidr.prefix_length() == vip.cidr.network().bit_count();
  };
  for (const NetworkCidr& vip : service.cidr_vips) {
    if (is_one_host(vip)) service.vips.push_back({vip.network, vip.cidr.network()});
  }
  std::erase_if(service.cidr_vips, is_one_host);
  RemoveDuplicates(service.vips,
                   [](const NetworkAddress& vip) { return std::pair(vip.network.view(), vip.ip); });
  RemoveDuplicates(service.cidr_vips,
                   [](const NetworkCidr& vip) { return std::pair(vip.network.view(), vip.cidr); });
  const std::string own_name = fmt::format("{}.{}.svc.", service.name, service.ns);
  service.derived = {.dns_name = CanonicalHostname(service.hostname),
                     .kubernetes_name = service.hostname.view().starts_with(own_name)};
  for (const std::string& name : service.subject_alt_names) {
    if (auto id = SpiffeId::Parse(name)) service.derived.identities.push_back(*std::move(id));
  }
}

}  // namespace culvert::mesh
