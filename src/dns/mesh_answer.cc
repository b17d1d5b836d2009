#include "dns/mesh_answer.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "dns/names.h"

namespace culvert::dns {
namespace {

std::vector<IpAddress> AddressesOf(const MeshView& view, const Match& match, Family family) {
  std::vector<IpAddress> addresses;
  if (!match.service->Permits(family) || (family == Family::kV6 && !view.options.ipv6)) return {};
  for (const mesh::NetworkAddress& vip : match.service->vips) {
    if (vip.network == view.client.network && vip.ip.family() == family) {
      addresses.push_back(vip.ip);
    }
  }
  for (const mesh::Workload* member : match.members) {
    const auto ip = std::ranges::find(member->ips, family, &IpAddress::family);
    if (ip != member->ips.end()) addresses.push_back(*ip);
  }
  // Host-network pods share addresses, and a set of records has no duplicates (RFC 2181, 5).
  std::ranges::sort(addresses);
  addresses.erase(std::ranges::unique(addresses).begin(), addresses.end());
  return addresses;
}

// Returns whether the cluster's DNS may well have `name`. Only a Service has names for its
// endpoints, and every "a.b" has their form once a search domain follows it.
bool IsLikelyInCluster(const MeshView& view, std::string_view name) {
  const ClusterForm form = FormOf(name, view.options.cluster_domain);
  if (form != ClusterForm::kEndpoint) return form != ClusterForm::kNone;
  return FindClusterService(view, ParentOf(name)) != nullptr;
}

// A Service yields only to a name that comes before its own. An entry yields to any in the cluster.
void NoteCollisions(const MeshView& view, std::span<const std::string> candidates,
                    const Match& match, MeshAnswer& result) {
  const std::string& domain = view.options.cluster_domain;
  // A machine outside the cluster has a search list of its own, and may have no cluster DNS.
  const bool searches_cluster = std::ranges::any_of(
      view.search_domains, [&](const std::string& search) { return IsWithin(search, domain); });
  for (std::size_t i = 0; i < (searches_cluster ? candidates.size() : 1); ++i) {
    const std::string& name = candidates[i];
    const bool claimed = match.is_entry && i == match.candidate && IsWithin(name, domain);
    const bool possible = match.is_entry ? FormOf(name, domain) != ClusterForm::kNone
                                         : i < match.candidate && IsLikelyInCluster(view, name);
    if (!claimed && !possible) continue;
    result.possible_collisions.push_back(name);
    if (searches_cluster && (claimed || (i == 0 && IsLikelyInCluster(view, name)))) {
      result.survives_failure = false;
    }
  }
}

// The kubelet ends a pod's search list with the node's own domains, and a client tries those before
// the name as it is. So an entry for "*.internal" would be asked about every name of the cluster.
void NoteSearchedName(const MeshView& view, std::string_view name, const Match& match,
                      MeshAnswer& result) {
  const std::string& domain = view.options.cluster_domain;
  const std::size_t at = name.find('.' + domain + '.');
  if (!match.is_entry || match.service->ns == view.client.ns || at == std::string_view::npos)
    return;
  const std::string_view searched = name.substr(0, at + 1 + domain.size());
  if (FormOf(searched, domain) != ClusterForm::kNone && !IsWithin(name, domain)) {
    result.possible_collisions.emplace_back(searched);
    result.survives_failure = false;
  }
}

// An entry may list any address, under a name that looks like a Service's, so the resolver is
// believed first.
std::optional<MeshAnswer> AnswerPointer(const MeshView& view, std::string_view name) {
  const std::optional<IpAddress> ip = ReversedAddress(name);
  if (!ip) return std::nullopt;
  const mesh::Service* service =
      view.mesh.FindServiceByIp(view.client.network, *ip, view.client.ns);
  // Neither a wildcard nor a range gives this one address a name.
  if (service == nullptr || service->hostname.view().starts_with('*') ||
      !service->HasVip(view.client.network, *ip)) {
    return std::nullopt;
  }
  const mesh::Workload* holder = view.mesh.FindWorkloadByIp(view.client.network, *ip);
  if (holder != nullptr && holder->ns != service->ns) return std::nullopt;
  return MeshAnswer{
      .answer = {.authoritative = true, .target = std::string(service->derived.dns_name.view())},
      .is_fallback = true,
      .survives_failure = view.options.dedicated || view.mesh.IsKubernetes(*service)};
}

// NXDOMAIN would deny the name its addresses too (RFC 8020). It stays for a short name, a name with
// a search domain and a service label such as "_http", where it tells the client to search on.
std::optional<MeshAnswer> AnswerOtherType(std::string_view name, const Match& match) {
  if (match.candidate != 0 || name.starts_with('_')) return std::nullopt;
  return MeshAnswer{
      .answer = {.authoritative = true}, .is_fallback = true, .survives_failure = false};
}

}  // namespace

std::optional<MeshAnswer> AnswerFromMesh(const MeshView& view, const Query& query) {
  if (query.verbatim || query.klass != kClassInternet) return std::nullopt;
  // With an escape in it, the dots of the text are not the name's own.
  if (query.name.empty() || query.name.contains('\\')) return std::nullopt;
  if (query.type == kTypePtr && IsWithin(query.name, "arpa")) {
    return AnswerPointer(view, query.name);
  }
  const std::vector<std::string> candidates =
      Candidates(query.name, view.client.ns, view.options.cluster_domain, view.search_domains);
  const std::optional<Match> match = FindMatch(view, candidates);
  if (!match) return std::nullopt;
  const std::optional<Family> family = query.family();
  if (!family) return AnswerOtherType(query.name, *match);

  MeshAnswer result{
      .answer = {.authoritative = true, .addresses = AddressesOf(view, *match, *family)}};
  // The client takes the end of the CNAME for the canonical name, which must be the one that its
  // own search would have ended at.
  if (match->candidate != 0 && !result.answer.addresses.empty()) {
    result.answer.target = candidates[match->candidate];
  }
  NoteCollisions(view, candidates, *match, result);
  NoteSearchedName(view, query.name, *match, result);
  return result;
}

}  // namespace culvert::dns
