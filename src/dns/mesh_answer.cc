#include "dns/mesh_answer.h"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "base/text.h"
#include "dns/names.h"

namespace culvert::dns {
namespace {

// The control plane does not say which services are Kubernetes's own, so this goes by the name.
// Any other without an address stands for an outside host, whose resolver knows better.
bool IsHeadless(const mesh::Service& service, std::string_view cluster_domain) {
  const std::string_view hostname = service.hostname;
  return service.vips.empty() &&
         (hostname.ends_with(fmt::format(".svc.{}", cluster_domain)) ||
          hostname.starts_with(fmt::format("{}.{}.svc.", service.name, service.ns)));
}

int Preference(const MeshView& view, const mesh::Service& service) {
  if (service.ns == view.client.ns) return 3;
  if (service.canonical) return 2;
  return service.ns == view.options.preferred_namespace ? 1 : 0;
}

const mesh::Service* ChooseService(const MeshView& view, std::string_view hostname) {
  const mesh::Service* best = nullptr;
  for (const mesh::Service* service : view.mesh.ServicesByHostname(hostname)) {
    if (!service->VisibleFrom(view.client.ns)) continue;
    if (service->vips.empty() && !IsHeadless(*service, view.options.cluster_domain)) continue;
    if (best == nullptr || Preference(view, *service) > Preference(view, *best)) best = service;
  }
  return best;
}

// An address on another network means nothing on the client's, or means someone else.
std::vector<const mesh::Workload*> ReachableMembers(const MeshView& view,
                                                    const mesh::Service& service) {
  std::vector<const mesh::Workload*> members;
  view.mesh.ForEachEndpoint(service, [&](const mesh::Endpoint& endpoint) {
    if (endpoint.workload->network == view.client.network) members.push_back(endpoint.workload);
  });
  return members;
}

// The members of a headless service that are called `name`. Clusters of one mesh often run the
// same StatefulSet, and then the client's own is meant.
std::vector<const mesh::Workload*> MembersCalled(const MeshView& view, const mesh::Service& service,
                                                 std::string_view name) {
  std::vector<const mesh::Workload*> members = ReachableMembers(view, service);
  std::erase_if(members, [name](const mesh::Workload* member) { return member->name != name; });
  const auto foreign = [&view](const mesh::Workload* member) {
    return member->cluster_id != view.client.cluster_id;
  };
  if (!std::ranges::all_of(members, foreign)) std::erase_if(members, foreign);
  return members;
}

struct Hit {
  const mesh::Service* service = nullptr;
  std::vector<const mesh::Workload*> members;  // For a headless service.
  std::string_view alias;
};

std::optional<Hit> FindService(const MeshView& view, std::span<const Candidate> candidates) {
  for (const Candidate& candidate : candidates) {
    for (const std::string& hostname : WithWildcards(candidate.name)) {
      const mesh::Service* service = ChooseService(view, hostname);
      if (service == nullptr) continue;
      Hit hit{.service = service};
      if (service->vips.empty()) hit.members = ReachableMembers(view, *service);
      // A wildcard would match the stripped name and the whole one alike, so it needs no CNAME.
      if (!hostname.starts_with('*')) hit.alias = candidate.stripped;
      return hit;
    }
  }
  return std::nullopt;
}

std::optional<Hit> FindMember(const MeshView& view, std::span<const Candidate> candidates) {
  for (const Candidate& candidate : candidates) {
    std::string_view hostname = candidate.name;
    const std::string_view member = TakeUntil(hostname, '.');
    const mesh::Service* service = ChooseService(view, hostname);
    if (service == nullptr || !service->vips.empty()) continue;
    Hit hit{service, MembersCalled(view, *service, member), candidate.stripped};
    if (!hit.members.empty()) return hit;
  }
  return std::nullopt;
}

std::vector<IpAddress> AddressesOf(const MeshView& view, const Hit& hit, Family family) {
  std::vector<IpAddress> addresses;
  if (!hit.service->Permits(family) || (family == Family::kV6 && !view.options.ipv6)) return {};
  for (const mesh::NetworkAddress& vip : hit.service->vips) {
    if (vip.network == view.client.network && vip.ip.family() == family) {
      addresses.push_back(vip.ip);
    }
  }
  for (const mesh::Workload* member : hit.members) {
    const auto ip = std::ranges::find(member->ips, family, &IpAddress::family);
    if (ip != member->ips.end()) addresses.push_back(*ip);
  }
  // Host-network pods share addresses, and a set of records has no duplicates (RFC 2181, 5).
  std::ranges::sort(addresses);
  addresses.erase(std::ranges::unique(addresses).begin(), addresses.end());
  return addresses;
}

std::optional<Answer> AnswerPointer(const MeshView& view, std::string_view name) {
  const std::optional<IpAddress> ip = ReversedAddress(name);
  if (!ip) return std::nullopt;
  const mesh::Service* service =
      view.mesh.FindServiceByIp(view.client.network, *ip, view.client.ns);
  // Neither a wildcard nor a range gives this one address a name.
  if (service == nullptr || service->hostname.view().starts_with('*') ||
      std::ranges::find(service->vips, *ip, &mesh::NetworkAddress::ip) == service->vips.end()) {
    return std::nullopt;
  }
  return Answer{.authoritative = true, .target = std::string(service->hostname.view())};
}

}  // namespace

std::optional<Answer> AnswerFromMesh(const MeshView& view, const Query& query) {
  // With an escape in it, the dots of the text are not the name's own.
  if (query.name.empty() || query.name.contains('\\')) return std::nullopt;
  if (query.type == kTypePtr && query.klass == kClassInternet) {
    return AnswerPointer(view, query.name);
  }
  const std::optional<Family> family = query.family();
  if (!family) return std::nullopt;
  const std::vector<Candidate> candidates =
      Candidates(query.name, view.client.ns, view.options.cluster_domain, view.search_domains);
  std::optional<Hit> hit = FindService(view, candidates);
  if (!hit) hit = FindMember(view, candidates);
  if (!hit) return std::nullopt;
  Answer answer{.authoritative = true, .addresses = AddressesOf(view, *hit, *family)};
  if (!answer.addresses.empty()) answer.target = hit->alias;
  return answer;
}

}  // namespace culvert::dns
