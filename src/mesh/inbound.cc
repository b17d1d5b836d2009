#include "mesh/inbound.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "mesh/indexes.h"
#include "mesh/waypoints.h"

namespace culvert::mesh {
namespace {

template <typename... Args>
std::unexpected<Failure> Refuse(Reason reason, fmt::format_string<Args...> format, Args&&... args) {
  return std::unexpected(Failure::Local(reason, fmt::format(format, std::forward<Args>(args)...)));
}

// The destination that a CONNECT authority names.
struct RequestedTarget {
  std::uint16_t port = 0;            // The port on the local workload.
  SocketAddress address;             // What the client dialled, as far as we can tell.
  const Service* service = nullptr;  // Set if the authority named a service.
};

// Returns whether `local` is a waypoint of whatever has the address. A client's view of shared
// addresses depends on its namespace, so every service that claims this one counts.
bool IsWaypointFor(const Snapshot& mesh, const Workload& local, std::string_view network,
                   const IpAddress& ip) {
  const Workload* workload = mesh.FindWorkloadByIp(network, ip);
  bool found =
      workload != nullptr && workload->waypoint && ServesAs(mesh, *workload->waypoint, local);
  if (workload != nullptr && workload->origin() == WorkloadOrigin::kPod) return found;
  const auto check = [&](const Service& service, unsigned /*prefix_length*/ = 0) {
    found = found || IsWaypointOf(mesh, service, local);
  };
  mesh.indexes().service_addresses.ForEachExact(network, ip, check);
  if (workload == nullptr) mesh.indexes().service_addresses.ForEachCovering(network, ip, check);
  return found;
}

Result<RequestedTarget, Failure> ResolveByAddress(const Snapshot& mesh, const Settings& settings,
                                                  const Workload& local, const IpAddress& local_ip,
                                                  const SocketAddress& address) {
  if (address.ip != local_ip && !local.application_tunnel &&
      !IsWaypointFor(mesh, local, local.network, address.ip) &&
      !IsWaypointFor(mesh, local, settings.network, address.ip)) {
    return Refuse(Reason::kBadRequest, "ip mismatch: {} != {}", local_ip, address.ip);
  }
  return RequestedTarget{.port = address.port, .address = address};
}

// Prefers an IPv4 address on our network, then an IPv6 address there, then any.
IpAddress PreferredVip(const Service& service, const Name& network) {
  return std::ranges::min_element(service.vips, {},
                                  [&](const NetworkAddress& vip) {
                                    const bool ours = vip.network == network;
                                    return std::pair(!ours, ours && vip.ip.family() == Family::kV6);
                                  })
      ->ip;
}

Result<RequestedTarget, Failure> ResolveByHostname(const Snapshot& mesh, const Workload& local,
                                                   std::string_view authority) {
  const std::size_t colon = authority.find_first_of(":[]@/");
  const bool has_host = colon != 0 && colon != std::string_view::npos && authority[colon] == ':';
  const auto port = has_host ? ParsePort(authority.substr(colon + 1)) : std::nullopt;
  if (!port) return Refuse(Reason::kBadRequest, "no valid authority pseudo header: {}", authority);
  const std::string_view hostname = authority.substr(0, colon);

  const Service* service = mesh.FindServiceByHostname(hostname, local.ns);
  if (service == nullptr) {
    return Refuse(Reason::kNoRoute, "no service or workload for hostname: {}", hostname);
  }
  const Membership* membership = local.FindMembership(service->ns, service->hostname);
  if (membership == nullptr && !local.application_tunnel && !IsWaypointOf(mesh, *service, local)) {
    return Refuse(Reason::kNoRoute,
                  "workload {} is neither an endpoint nor a waypoint of service {}", local.uid,
                  hostname);
  }
  const std::optional<std::uint16_t> target_port = service->TargetPort(membership, *port);
  if (!target_port) {
    return Refuse(Reason::kNoRoute, "requested service {} found, but cannot resolve port",
                  authority);
  }
  RequestedTarget requested{.port = *target_port, .address = {.port = *port}, .service = service};
  if (local.application_tunnel) {
    if (service->vips.empty()) {
      return Refuse(Reason::kNoRoute, "requested service {} found, but has no IP addresses",
                    hostname);
    }
    requested.address.ip = PreferredVip(*service, local.network);
  }
  return requested;
}

// Returns the workload's service that the client says it dialled, else its first that targets the
// port.
const Service* GuessService(const Snapshot& mesh, const Workload& local,
                            std::string_view forwarded_host, std::uint16_t port) {
  const Service* by_port = nullptr;
  for (const Membership& membership : local.services) {
    const auto& [ns, hostname] = membership.service;
    const bool named = hostname == forwarded_host;
    if (!named && by_port != nullptr) continue;
    const Service* service = mesh.indexes().FindService(ns, hostname);
    if (service == nullptr) continue;
    if (named) return service;
    for (const Port& listed : service->ports) {
      if (service->TargetPort(&membership, listed.service_port) == port) by_port = service;
    }
  }
  return by_port;
}

}  // namespace

Result<InboundTarget, Failure> RouteInbound(const Snapshot& mesh, const Settings& settings,
                                            const Workload& local, const InboundRequest& request) {
  const std::optional<SocketAddress> address = SocketAddress::Parse(request.authority);
  const Result<RequestedTarget, Failure> requested =
      address ? ResolveByAddress(mesh, settings, local, request.local_ip, *address)
              : ResolveByHostname(mesh, local, request.authority);
  if (!requested) return std::unexpected(requested.error());

  const ApplicationTunnel tunnel = local.application_tunnel.value_or(ApplicationTunnel());
  const std::uint16_t port = tunnel.port != 0 ? tunnel.port : requested->port;
  if (settings.IsProxyPort(requested->port) || settings.IsProxyPort(port)) {
    return Refuse(Reason::kNoRoute, "{}", kRecursiveCall);
  }
  // The destination is always the address that the tunnel reached, so that no authority can make us
  // dial elsewhere.
  const SocketAddress destination{.ip = request.local_ip, .port = port};
  InboundTarget target{
      .destination = destination, .dial = destination, .service = requested->service};
  if (tunnel.protocol == ApplicationTunnel::Protocol::kProxy) {
    const Service* named = requested->service;
    target.proxy_header = {requested->address, named != nullptr ? named->hostname.view() : ""};
    if (settings.localhost_app_tunnel) {
      target.dial.ip = IpAddress::Loopback(request.local_ip.family());
      target.keep_source = false;
    }
  }
  if (target.service == nullptr) {
    target.service = GuessService(mesh, local, request.forwarded_host, port);
  }
  return target;
}

Result<InboundTarget, Failure> RoutePlaintext(
    const Snapshot& mesh, const Settings& settings, const Workload& local,
    const SocketAddress& destination,
    const std::function<bool(const IpAddress&)>& pod_has_address) {
  if (settings.IsProxyPort(destination.port)) return Refuse(Reason::kNoRoute, "{}", kRecursiveCall);
  if (!local.HasIp(destination.ip) && !pod_has_address(destination.ip)) {
    return Refuse(Reason::kNoRoute, "ip mismatch: {} is not an address of workload {}",
                  destination.ip, local.uid);
  }
  return InboundTarget{.destination = destination,
                       .dial = destination,
                       .service = GuessService(mesh, local, {}, destination.port)};
}

}  // namespace culvert::mesh
