#include "dns/mesh_match.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "dns/names.h"

namespace culvert::dns {
namespace {

using Members = std::vector<const mesh::Workload*>;

// A service without an address is headless if its name is of Kubernetes's kind. Any other stands
// for an outside host, whose resolver knows better.
bool IsAnswerable(const MeshView& view, const mesh::Service& service, std::string_view hostname) {
  if (!service.VisibleFrom(view.client.ns)) return false;
  return !service.vips.empty() || service.derived.kubernetes_name ||
         StripDomain(hostname, view.options.cluster_domain).value_or("").ends_with(".svc");
}

// Returns the namespace in "service.namespace.svc.domain". The domain may be another cluster's, but
// not one under ours: that is a short name with a search domain after it.
std::optional<std::string_view> OwnerOf(std::string_view hostname, std::string_view domain) {
  if (IsWithin(hostname, domain) && FormOf(hostname, domain) != ClusterForm::kService) {
    return std::nullopt;
  }
  std::string_view rest = ParentOf(hostname);
  const std::string_view ns = TakeUntil(rest, '.');
  return rest.starts_with("svc.") ? std::optional(ns) : std::nullopt;
}

// Istio lets a namespace override a Service's full name for its own clients.
const mesh::Service* ServiceOrOverride(const MeshView& view, std::string_view hostname) {
  const std::optional<std::string_view> owner = OwnerOf(hostname, view.options.cluster_domain);
  if (!owner) return nullptr;
  const mesh::Service* owned = nullptr;
  for (const mesh::Service* service : view.mesh.ServicesByHostname(hostname)) {
    if (!IsAnswerable(view, *service, hostname)) continue;
    if (service->ns == view.client.ns) return service;
    if (owned == nullptr && service->ns == *owner) owned = service;
  }
  return owned;
}

// An address on another network means nothing on the client's, or means someone else.
Members ReachableMembers(const MeshView& view, const mesh::Service& service) {
  Members members;
  if (!service.vips.empty()) return members;
  view.mesh.ForEachEndpoint(service, [&](const mesh::Endpoint& endpoint) {
    if (endpoint.workload->network == view.client.network) members.push_back(endpoint.workload);
  });
  return members;
}

// Returns the members of a headless service that are called `name`. Clusters of one mesh often run
// the same StatefulSet, and then the client's own pod is meant, even while it is not ready.
Members MembersCalled(const MeshView& view, const mesh::Service& service, std::string_view name) {
  Members members = ReachableMembers(view, service);
  std::erase_if(members, [name](const mesh::Workload* member) { return member->name != name; });
  const auto foreign = [&view](const mesh::Workload* member) {
    return member->cluster_id != view.client.cluster_id;
  };
  const std::string local_uid =
      fmt::format("{}//Pod/{}/{}", view.client.cluster_id.view(), service.ns.view(), name);
  if (!std::ranges::all_of(members, foreign) || view.mesh.FindWorkload(local_uid) != nullptr) {
    std::erase_if(members, foreign);
  }
  return members;
}

// Like a Service's, the full name of a Service's pod may be overridden within a namespace.
const mesh::Service* OwnEntry(const MeshView& view, std::string_view hostname) {
  for (const mesh::Service* entry : view.mesh.ServicesByHostname(hostname)) {
    if (entry->ns == view.client.ns && IsAnswerable(view, *entry, hostname)) return entry;
  }
  return nullptr;
}

std::optional<Match> MatchCluster(const MeshView& view, std::span<const std::string> candidates) {
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    std::string_view name = candidates[i];
    if (const mesh::Service* service = ServiceOrOverride(view, name)) {
      return Match{service, ReachableMembers(view, *service), i};
    }
    const std::string_view pod = TakeUntil(name, '.');
    if (const mesh::Service* service = FindClusterService(view, name)) {
      if (const mesh::Service* own = OwnEntry(view, candidates[i])) {
        return Match{own, ReachableMembers(view, *own), i};
      }
      Members members = MembersCalled(view, *service, pod);
      if (!members.empty()) return Match{service, std::move(members), i};
    }
  }
  return std::nullopt;
}

// A wildcard such as "*.local" matches whatever the client looks up, once the client has put a
// search domain after it.
bool CoversSearchDomain(const MeshView& view, std::string_view hostname, std::string_view name) {
  if (!hostname.starts_with("*.")) return false;
  return std::ranges::any_of(ClusterSearchDomains(view.client.ns, view.options.cluster_domain),
                             [&](const std::string& domain) {
                               return IsWithin(name, domain) &&
                                      IsWithin(domain, ParentOf(hostname));
                             });
}

int Preference(const MeshView& view, const mesh::Service& service) {
  if (service.ns == view.client.ns) return 3;
  if (service.canonical) return 2;
  return service.ns == view.options.preferred_namespace ? 1 : 0;
}

const mesh::Service* ChooseEntry(const MeshView& view, std::string_view name) {
  for (const std::string& hostname : WithWildcards(name)) {
    const mesh::Service* best = nullptr;
    for (const mesh::Service* entry : view.mesh.ServicesByHostname(hostname)) {
      if (!IsAnswerable(view, *entry, hostname)) continue;
      if (entry->ns != view.client.ns && CoversSearchDomain(view, hostname, name)) continue;
      if (best == nullptr || Preference(view, *entry) > Preference(view, *best)) best = entry;
    }
    if (best != nullptr) return best;
  }
  return nullptr;
}

// The names under a headless Service are kept for its pods, which have none until they are ready.
bool IsKeptFrom(const MeshView& view, const mesh::Service& entry, std::string_view name) {
  const mesh::Service* parent = FindClusterService(view, ParentOf(name));
  return parent != nullptr && parent->vips.empty() && parent->ns != entry.ns;
}

std::optional<Match> MatchEntry(const MeshView& view, std::span<const std::string> candidates) {
  std::optional<Match> match;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const mesh::Service* entry = ChooseEntry(view, candidates[i]);
    if (entry == nullptr) continue;
    const bool own = entry->ns == view.client.ns;
    if (own || !match) match = Match{.service = entry, .candidate = i, .is_entry = true};
    // Another namespace must not get ahead of the client's own entry by adding a search domain.
    if (own || !IsWithin(candidates[match->candidate], view.options.cluster_domain)) break;
  }
  if (!match) return std::nullopt;
  const bool own_and_exact = OwnEntry(view, candidates[match->candidate]) == match->service;
  for (const std::string& name : candidates) {
    if (!own_and_exact && IsKeptFrom(view, *match->service, name)) return std::nullopt;
  }
  match->members = ReachableMembers(view, *match->service);
  return match;
}

}  // namespace

const mesh::Service* FindClusterService(const MeshView& view, std::string_view hostname) {
  const std::optional<std::string_view> owner = OwnerOf(hostname, view.options.cluster_domain);
  const mesh::Service* service = owner ? view.mesh.FindService(*owner, hostname) : nullptr;
  return service != nullptr && IsAnswerable(view, *service, hostname) ? service : nullptr;
}

std::optional<Match> FindMatch(const MeshView& view, std::span<const std::string> candidates) {
  std::optional<Match> match = MatchCluster(view, candidates);
  return match ? std::move(match) : MatchEntry(view, candidates);
}

}  // namespace culvert::dns
