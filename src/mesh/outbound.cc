#include "mesh/outbound.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "mesh/balancer.h"
#include "mesh/best_service.h"
#include "mesh/indexes.h"
#include "mesh/ownership.h"
#include "mesh/waypoints.h"

namespace culvert::mesh {
namespace {

std::unexpected<Error> NoValidDestination(const Workload& workload, std::string_view cause) {
  return Fail("no valid routing destination for workload: {} ({})", workload.uid, cause);
}

std::span<const SpiffeId> IdentitiesOf(const Service* service) {
  return service != nullptr ? service->derived.identities : std::span<const SpiffeId>();
}

// Makes one routing decision, and fills in `route_` step by step.
class Router {
 public:
  Router(const Snapshot& mesh, const Settings& settings, const Workload& source,
         const OutboundRequest& request, const Avoid& avoid, Random& random,
         std::vector<Candidate>* candidates)
      : mesh_(&mesh),
        settings_(&settings),
        source_(&source),
        request_(&request),
        random_(&random),
        candidates_(candidates),
        balancer_(mesh, source, avoid, random) {
    route_.preferred_family = settings.ipv6_enabled ? request.target.ip.family() : Family::kV4;
  }

  Result<Route> Decide() {
    const Owner owner = OwnerOfTarget();
    route_.next_hop = route_.authority = target_ = owner.address;
    if (owner.workload != nullptr) return ToWorkload(*owner.workload);
    if (owner.service == nullptr) return route_;
    const Workload* behind = owner.assigned ? nullptr : EndpointBehindSource(*owner.service);
    return behind != nullptr ? ToWorkload(*behind) : ToService(*owner.service);
  }

 private:
  // If the pod and the proxy disagree on the network, services are known on the proxy's.
  [[nodiscard]] Owner OwnerOfTarget() const {
    const Owner owner = FindOwner(*mesh_, source_->network, request_->target, source_->ns);
    if (source_->network == settings_->network || owner.assigned) return owner;
    const Owner other = FindOwner(*mesh_, settings_->network, request_->target, source_->ns);
    const bool unclaimed = owner.workload == nullptr && owner.service == nullptr;
    return other.service != nullptr && (unclaimed || other.assigned) ? other : owner;
  }

  // A sandwiched waypoint dials the endpoint that it has chosen, whose address may be the entry's.
  [[nodiscard]] const Workload* EndpointBehindSource(const Service& service) const {
    if (!service.HasWaypoint() || !source_->HasIp(request_->source_ip) ||
        !IsWaypointOf(*mesh_, service, *source_)) {
      return nullptr;
    }
    return mesh_->FindWorkloadByIp(source_->network, target_.ip);
  }

  Result<Route> ToService(const Service& service) {
    if (const Gateway* waypoint = SampleWaypoint(service, *random_)) {
      route_.reason = Route::Reason::kServiceWaypoint;
      route_.service = &service;
      return ToWaypoint(*waypoint, HopRequest::Role::kServiceWaypoint);
    }
    if (service.IsPassthrough()) {
      route_.reason = Route::Reason::kPassthroughService;
      return route_;
    }
    route_.reason = Route::Reason::kServiceEndpoint;
    route_.service = &service;
    const std::optional<Hop> hop = balancer_.Choose(service, {.address = target_}, candidates_);
    if (!hop) return Fail("no healthy upstream: {}", request_->target);
    route_.retryable = true;
    return IsRemote(*hop) ? ThroughGateway(*hop) : Directly(*hop);
  }

  Result<Route> ToWorkload(const Workload& workload) {
    if (workload.waypoint && !SourceIs(*workload.waypoint)) {
      route_.reason = Route::Reason::kWorkloadWaypoint;
      return ToWaypoint(*workload.waypoint, HopRequest::Role::kWorkloadWaypoint);
    }
    route_.reason = Route::Reason::kWorkloadAddress;
    Hop hop{.workload = &workload, .ip = target_.ip, .port = target_.port};
    MapPortOfOwnService(hop);
    route_.service = hop.service;
    if (candidates_ != nullptr) candidates_->push_back({&workload, hop.port});
    return Directly(hop);
  }

  // An entry that selects a pod may use the pod's address as its own. Its ports then still apply.
  void MapPortOfOwnService(Hop& hop) const {
    const auto mapped = [&](const Service& service) -> std::optional<std::uint16_t> {
      const Membership* membership = hop.workload->FindMembership(service.ns, service.hostname);
      if (membership == nullptr || service.IsPassthrough()) return std::nullopt;
      return service.TargetPort(membership, target_.port);
    };
    BestService best(*mesh_, source_->ns);
    mesh_->indexes().service_addresses.ForEachExact(source_->network, target_.ip,
                                                    [&](const Service& service) {
                                                      if (mapped(service)) best.Offer(service);
                                                    });
    hop.service = best.get();
    if (hop.service != nullptr) hop.port = mapped(*hop.service).value_or(hop.port);
  }

  // A sandwiched waypoint's own connections must not be sent back to it.
  [[nodiscard]] bool SourceIs(const Gateway& waypoint) const {
    return source_->HasIp(request_->source_ip) && ServesAs(*mesh_, waypoint, *source_);
  }

  [[nodiscard]] bool IsRemote(const Hop& hop) const {
    return hop.workload->network != source_->network;
  }

  Result<Route> ToWaypoint(const Gateway& waypoint, HopRequest::Role role) {
    const std::optional<Hop> hop = balancer_.Follow(waypoint, role, target_.ip, candidates_);
    if (!hop) {
      return Fail("unknown waypoint: {} is not known, or has no endpoint for port {}",
                  waypoint.ToString(), waypoint.hbone_port);
    }
    route_.retryable = hop->service != nullptr;
    if (role == HopRequest::Role::kServiceWaypoint && IsRemote(*hop)) return ThroughGateway(*hop);
    return Dial(*hop, Route::Kind::kHbone, hop->port);
  }

  Result<Route> Directly(const Hop& hop) {
    if (hop.workload->protocol == TunnelProtocol::kTcp) {
      return Dial(hop, Route::Kind::kTcp, hop.port);
    }
    route_.authority = {.ip = hop.ip.value_or(IpAddress()), .port = hop.port};
    route_.authority_is_next_hop = !hop.ip;
    return Dial(hop, Route::Kind::kHbone, kHbonePort);
  }

  Result<Route> ThroughGateway(const Hop& remote) {
    const Gateway* gateway = remote.workload->network_gateway.get();
    if (gateway == nullptr) {
      return NoValidDestination(*remote.workload, "it is on another network, with no gateway");
    }
    const std::optional<Hop> hop =
        balancer_.Follow(*gateway, HopRequest::Role::kNetworkGateway, target_.ip, nullptr);
    if (!hop) {
      return Fail("unknown network gateway: {} is not known, or has no endpoint for port {}",
                  gateway->ToString(), gateway->hbone_port);
    }
    // The gateway chooses the far end, so only its service can say who that may be.
    route_.inner_identities.of_service = IdentitiesOf(remote.service);
    if (route_.inner_identities.of_service.empty()) {
      return NoValidDestination(*remote.workload,
                                "it is on another network, and its service lists no identities");
    }
    route_.remote_workload = remote.workload;
    route_.authority_hostname = route_.service->hostname;
    route_.retryable = route_.retryable || hop->service != nullptr;
    return Dial(*hop, Route::Kind::kDoubleHbone, hop->port);
  }

  Result<Route> Dial(const Hop& hop, Route::Kind kind, std::uint16_t port) {
    const Workload& workload = *hop.workload;
    if (!hop.dialable()) return NoValidDestination(workload, "it has no usable address");
    if (kind != Route::Kind::kTcp) {
      if (workload.identity() == nullptr) {
        return NoValidDestination(workload, "it has no valid identity");
      }
      route_.identities = {IdentitiesOf(hop.service), workload.identity()};
    }
    route_.kind = kind;
    route_.workload = &workload;
    route_.endpoint = hop.Key();
    route_.next_hop = {.ip = hop.ip.value_or(IpAddress()), .port = port};
    if (!hop.ip) route_.next_hop_hostname = workload.hostname;
    return route_;
  }

  const Snapshot* mesh_;
  const Settings* settings_;
  const Workload* source_;
  const OutboundRequest* request_;
  Random* random_;
  std::vector<Candidate>* candidates_;
  Balancer balancer_;
  SocketAddress target_;  // The target, under the address by which its owner is known.
  Route route_;
};

// Returns whether a plain dial would arrive at our own outbound listener, and so be made again for
// ever.
bool WouldLoop(const Route& route, const Workload& source, const OutboundRequest& request) {
  if (route.next_hop.port != kOutboundPort || !route.next_hop_hostname.empty()) return false;
  const IpAddress& ip = route.next_hop.ip;
  return ip.IsLoopback() || ip == IpAddress::Any(ip.family()) || ip == request.source_ip ||
         source.HasIp(ip);
}

}  // namespace

std::vector<SpiffeId> AcceptedIdentities::ToVector() const {
  std::vector<SpiffeId> identities(of_service.begin(), of_service.end());
  if (of_workload != nullptr) identities.push_back(*of_workload);
  std::ranges::sort(identities);
  identities.erase(std::ranges::unique(identities).begin(), identities.end());
  return identities;
}

std::string Route::Authority(const IpAddress& next_hop_ip) const {
  if (!authority_hostname.empty()) return fmt::format("{}:{}", authority_hostname, authority.port);
  return SocketAddress{authority_is_next_hop ? next_hop_ip : authority.ip, authority.port}
      .ToString();
}

Result<Route> RouteOutbound(const Snapshot& mesh, const Settings& settings, const Workload& source,
                            const OutboundRequest& request, const Avoid& avoid, Random& random,
                            std::vector<Candidate>* candidates) {
  if (request.target.ip.IsLoopback() && settings.IsProxyPort(request.target.port)) {
    return Fail("{}", kRecursiveCall);
  }
  Result<Route> route = Router(mesh, settings, source, request, avoid, random, candidates).Decide();
  if (route && WouldLoop(*route, source, request)) route = Fail("{}", kRecursiveCall);
  return route;
}

}  // namespace culvert::mesh
