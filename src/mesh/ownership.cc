#include "mesh/ownership.h"

#include <algorithm>
#include <array>

#include "mesh/best_service.h"
#include "mesh/indexes.h"

namespace culvert::mesh {
namespace {

// Istio takes the addresses that it gives to entries from these ranges, in which no machine lives.
bool IsVirtual(const IpAddress& ip) {
  static const std::array kRanges = {*Cidr::Parse("240.0.0.0/4"), *Cidr::Parse("2001:2::/48")};
  return std::ranges::any_of(kRanges, [&](const Cidr& range) { return range.Contains(ip); });
}

bool IsMeshed(const Workload& workload) {
  return workload.waypoint || workload.protocol == TunnelProtocol::kHbone;
}

// A waypoint and a passthrough take any port.
bool TakesPort(const Service& service, std::uint16_t port) {
  return service.Lists(port) || service.HasWaypoint() || service.IsPassthrough();
}

// Returns the service's own address on the network, in the family of `dialled` if it has one.
IpAddress AddressOf(const Service& service, std::string_view network, const IpAddress& dialled) {
  if (service.HasVip(network, dialled)) return dialled;
  const NetworkAddress* best = nullptr;
  for (const NetworkAddress& vip : service.vips) {
    if (vip.network != network) continue;
    if (vip.ip.family() == dialled.family()) return vip.ip;
    if (best == nullptr) best = &vip;
  }
  return best != nullptr ? best->ip : dialled;
}

// Decides which record owns one dialled address.
class OwnerResolver {
 public:
  OwnerResolver(const Snapshot& mesh, std::string_view network, const SocketAddress& dialled,
                std::string_view client_ns)
      : mesh_(&mesh), network_(network), dialled_(dialled), client_ns_(client_ns) {}

  [[nodiscard]] Owner Decide() const {
    const Workload* workload = mesh_->FindWorkloadByIp(network_, dialled_.ip);
    const bool is_pod = workload != nullptr && workload->origin() == WorkloadOrigin::kPod;
    const Owner by_workload{.workload = workload, .address = dialled_, .assigned = is_pod};
    if (is_pod) return by_workload;
    const Service* service = mesh_->FindServiceByIp(network_, dialled_.ip, client_ns_);
    if (service == nullptr) return by_workload;
    const bool exact = service->HasVip(network_, dialled_.ip);
    // A prefix that merely covers a workload's address does not hide the workload.
    if (workload != nullptr && !exact) return by_workload;
    if (exact && mesh_->IsKubernetes(*service)) {
      return {.service = service, .address = dialled_, .assigned = true};
    }

    const Owner by_entry = EntryForPort(*service, exact);
    return workload == nullptr || Outranks(*by_entry.service, *workload) ? by_entry : by_workload;
  }

 private:
  // Namespaces write their own entries for one host, each with the ports that it needs, and DNS
  // answers with the address of only one.
  [[nodiscard]] Owner EntryForPort(const Service& first, bool exact) const {
    const Owner unchanged{.service = &first, .address = dialled_};
    if (TakesPort(first, dialled_.port)) return unchanged;
    BestService best(*mesh_, client_ns_);
    bool listed = false;
    const auto offer = [&](const Service& other, unsigned prefix_length = 0) {
      if (mesh_->IsKubernetes(other) || !other.VisibleFrom(client_ns_)) return;
      const bool lists = other.Lists(dialled_.port);
      listed = listed || lists;
      // An entry that ranks higher and has a waypoint is not passed over for lack of the port.
      if (lists || other.HasWaypoint()) best.Offer(other, prefix_length);
    };
    const Indexes& indexes = mesh_->indexes();
    if (exact) {
      indexes.service_addresses.ForEachExact(network_, dialled_.ip, offer);
      indexes.ForEachServiceNamed(first.derived.dns_name, offer);
    } else {
      indexes.service_addresses.ForEachCovering(network_, dialled_.ip, offer);
    }
    if (!listed) return unchanged;
    const Service& chosen = *best.get();
    const IpAddress ip = exact ? AddressOf(chosen, network_, dialled_.ip) : dialled_.ip;
    return {.service = &chosen, .address = {ip, dialled_.port}};
  }

  [[nodiscard]] bool Outranks(const Service& entry, const Workload& workload) const {
    if (entry.ns != workload.ns) return OutranksAcrossNamespaces(entry, workload);
    if (entry.HasWaypoint()) return true;
    if (!entry.Lists(dialled_.port) || entry.IsPassthrough() || workload.waypoint) return false;
    return workload.FindMembership(entry.ns, entry.hostname) != nullptr || !IsMeshed(workload) ||
           AlwaysTunnels(entry);
  }

  // The records are in different namespaces, and neither can prove that the address is its own.
  [[nodiscard]] bool OutranksAcrossNamespaces(const Service& entry,
                                              const Workload& workload) const {
    if (IsVirtual(dialled_.ip)) return true;
    if (!TakesPort(entry, dialled_.port)) return false;
    if (!IsMeshed(workload) || entry.ns == client_ns_) return true;
    if (workload.ns == client_ns_ && workload.origin() != WorkloadOrigin::kServiceEntry) {
      return false;
    }
    if (entry.derived.arrival < workload.derived.arrival) return true;
    return !IsInKubernetesService(workload) && (entry.HasWaypoint() || AlwaysTunnels(entry));
  }

  // The clients of a headless Service dial its members' own addresses.
  [[nodiscard]] bool IsInKubernetesService(const Workload& workload) const {
    return std::ranges::any_of(workload.services, [&](const Membership& membership) {
      const auto& [ns, hostname] = membership.service;
      const Service* service = mesh_->indexes().FindService(ns, hostname);
      return service != nullptr && mesh_->IsKubernetes(*service);
    });
  }

  [[nodiscard]] bool AlwaysTunnels(const Service& entry) const {
    if (entry.IsPassthrough()) return false;
    bool any = false;
    bool all = true;
    mesh_->ForEachEndpoint(entry, [&](const Endpoint& endpoint) {
      any = true;
      all = all && endpoint.workload->protocol == TunnelProtocol::kHbone;
    });
    return any && all;
  }

  const Snapshot* mesh_;
  std::string_view network_;
  SocketAddress dialled_;
  std::string_view client_ns_;
};

}  // namespace

Owner FindOwner(const Snapshot& mesh, std::string_view network, const SocketAddress& dialled,
                std::string_view client_ns) {
  return OwnerResolver(mesh, network, dialled, client_ns).Decide();
}

}  // namespace culvert::mesh
