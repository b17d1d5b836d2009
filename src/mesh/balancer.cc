#include "mesh/balancer.h"

#include <algorithm>
#include <variant>

#include "mesh/hash.h"
#include "mesh/indexes.h"
#include "mesh/waypoints.h"

namespace culvert::mesh {
namespace {

// The balancer draws this many times from a pool before it visits all of it. With half of its
// weight unusable, one choice in 4,096 gets that far. Either way each usable endpoint has the same
// chance.
constexpr int kDrawsPerPool = 12;

std::optional<IpAddress> ChooseIp(const Workload& workload, const Service* service,
                                  const IpAddress& dialled) {
  if (workload.HasIp(dialled)) return dialled;
  std::optional<IpAddress> other_family;
  for (const IpAddress& ip : workload.ips) {
    if (service != nullptr && !service->Permits(ip.family())) continue;
    if (ip.family() == dialled.family()) return ip;
    if (!other_family) other_family = ip;
  }
  return other_family;
}

bool IsForWaypoint(const HopRequest& request) {
  return request.role == HopRequest::Role::kServiceWaypoint ||
         request.role == HopRequest::Role::kWorkloadWaypoint;
}

std::optional<std::uint16_t> ChoosePort(const Service& service, const Endpoint& endpoint,
                                        const HopRequest& request, bool through_gateway) {
  const std::uint16_t port = request.address.port;
  std::optional<std::uint16_t> target = service.TargetPort(endpoint.membership, port);
  // A gateway is asked for the service's port, and a named one is resolved beyond it.
  if (!target && through_gateway && FindTargetPort(endpoint.membership->ports, port)) target = port;
  if (!IsForWaypoint(request)) return target;
  // A sandwiched waypoint's service need not list the HBONE port, which its node's proxy serves.
  const std::optional<ApplicationTunnel>& tunnel = endpoint.workload->application_tunnel;
  if (!tunnel) return service.Lists(port) ? target : std::nullopt;
  return target || tunnel->port == 0 ? target : port;
}

}  // namespace

EndpointKey Hop::Key() const {
  return {.host = Hash(workload->derived.uid_hash, ip.value_or(IpAddress())), .port = port};
}

std::optional<Hop> Balancer::Choose(const Service& service, const HopRequest& request,
                                    std::vector<Candidate>* candidates) {
  return SearchRelaxing(nullptr,
                        {.service = &service, .request = request, .candidates = candidates});
}

std::optional<Hop> Balancer::Follow(const Gateway& gateway, HopRequest::Role role,
                                    const IpAddress& target, std::vector<Candidate>* candidates) {
  return SearchRelaxing(
      &gateway, {.request = {.role = role, .address = {.ip = target}}, .candidates = candidates});
}

std::optional<Hop> Balancer::SearchRelaxing(const Gateway* gateway, Search search) {
  for (const Requirement requirement :
       {Requirement::kNoRecentFailure, Requirement::kReachable, Requirement::kListed}) {
    search.requirement = requirement;
    if (auto hop = gateway != nullptr ? FollowAt(*gateway, search) : ChooseAt(search)) return hop;
  }
  return std::nullopt;
}

// The functions below recurse once, for a remote endpoint's gateway, which is dialled directly.
std::optional<Hop> Balancer::FollowAt(const Gateway& gateway, Search search) {
  SocketAddress& address = search.request.address;
  address.port = gateway.hbone_port;
  if (const auto* to = std::get_if<NetworkAddress>(&gateway.destination)) address.ip = to->ip;
  const ResolvedGateway resolved = ResolveGateway(*mesh_, gateway, client_->ns);
  search.service = resolved.service;
  if (resolved.service != nullptr) return ChooseAt(search);
  if (resolved.workload == nullptr) return std::nullopt;
  const Hop hop{.workload = resolved.workload,
                .ip = ChooseIp(*resolved.workload, nullptr, address.ip),
                .port = address.port};
  if (!MeetsRequirement(hop, search)) return std::nullopt;
  if (search.candidates != nullptr) search.candidates->push_back({hop.workload, hop.port});
  return hop;
}

std::optional<Hop> Balancer::ChooseAt(const Search& search) {
  const Service& service = *search.service;
  if (!IsForWaypoint(search.request) && !service.Lists(search.request.address.port)) {
    return std::nullopt;
  }
  for (const Tier tier : Tiers(service.load_balancing)) {
    const Pool* pool = mesh_->indexes().endpoints.Find(service, tier, *client_);
    if (pool == nullptr || pool->total_weight() == 0) continue;
    if (std::optional<Hop> hop = ChooseIn(*pool, tier, search)) return hop;
  }
  return std::nullopt;
}

std::optional<Hop> Balancer::ChooseIn(const Pool& pool, Tier tier, const Search& search) {
  for (int draw = 0; draw < kDrawsPerPool && search.candidates == nullptr; ++draw) {
    const Member& member = pool.AtWeight(random_->Below(pool.total_weight()));
    if (std::optional<Hop> hop = Consider(member, tier, search)) return hop;
  }
  std::optional<Hop> chosen;
  std::uint64_t usable_weight = 0;
  pool.ForEach([&](const Member& member) {
    const std::optional<Hop> hop = Consider(member, tier, search);
    if (!hop) return;
    if (search.candidates != nullptr) search.candidates->push_back({hop->workload, hop->port});
    usable_weight += member.weight;
    if (random_->Below(usable_weight) < member.weight) chosen = hop;
  });
  return chosen;
}

std::optional<Hop> Balancer::Consider(const Member& member, Tier tier, const Search& search) {
  const Service& service = *search.service;
  if (member.weight == 0 || !member.IsIn(service, tier, *client_)) return std::nullopt;
  const Workload& workload = *member.endpoint.workload;
  const bool has_gateway = workload.network != client_->network && workload.network_gateway;
  if (workload.ips.empty() && workload.hostname.empty() && !has_gateway) return std::nullopt;
  const std::optional<std::uint16_t> port = ChoosePort(
      service, member.endpoint, search.request, has_gateway && search.request.crosses_networks());
  if (!port) return std::nullopt;
  const Hop hop{.workload = &workload,
                .service = &service,
                .ip = ChooseIp(workload, &service, search.request.address.ip),
                .port = *port};
  return MeetsRequirement(hop, search) ? std::optional(hop) : std::nullopt;
}

bool Balancer::MeetsRequirement(const Hop& hop, const Search& search) {
  const Workload& workload = *hop.workload;
  if (search.request.crosses_networks() && workload.network != client_->network) {
    if (search.requirement == Requirement::kListed) return true;
    // A remote endpoint is as usable as its gateway, because failures are recorded against the
    // gateway that was dialled.
    const HopRequest gateway{.role = HopRequest::Role::kNetworkGateway,
                             .address = search.request.address};
    return workload.network_gateway &&
           FollowAt(*workload.network_gateway,
                    {.request = gateway, .requirement = search.requirement});
  }
  const EndpointKey key = hop.Key();
  if (std::ranges::find(avoid_->tried, key) != avoid_->tried.end()) return false;
  if (search.requirement == Requirement::kListed) return true;
  const bool tunnelled = search.request.role != HopRequest::Role::kEndpoint ||
                         workload.protocol == TunnelProtocol::kHbone;
  if (!hop.dialable() || (tunnelled && workload.identity() == nullptr)) return false;
  return search.requirement == Requirement::kReachable || !avoid_->failed_recently ||
         !avoid_->failed_recently(key);
}

}  // namespace culvert::mesh
