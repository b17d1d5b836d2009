#include "mesh/on_demand.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "mesh/ownership.h"

namespace culvert::mesh {
namespace {

class MissingResourceSearch {
 public:
  MissingResourceSearch(const Snapshot& mesh, const Workload& source,
                        std::span<const std::string> requested)
      : mesh_(mesh), source_(source), requested_(requested) {}

  void ConsiderTarget(const SocketAddress& target) {
    const Owner owner = FindOwner(mesh_, source_.network, target, source_.ns);
    if (owner.workload != nullptr) return Consider(owner.workload->waypoint.get());
    const Service* service = owner.service;
    // A prefix that is known may cover a pod or a Service that is not.
    if (service == nullptr || !service->HasVip(source_.network, owner.address.ip)) {
      Offer(NetworkAddress{source_.network, target.ip}.ToString());
    }
    if (service == nullptr) return;
    Consider(service->waypoint.get());
    for (const WeightedWaypoint& waypoint : service->weighted_waypoints) {
      Consider(&waypoint.destination);
    }
    ConsiderGatewaysOf(*service);
  }

  [[nodiscard]] std::optional<std::string> Take() { return std::move(found_); }

 private:
  [[nodiscard]] std::pair<const Service*, const Workload*> Resolve(const Gateway& reference) const {
    if (const auto* address = std::get_if<NetworkAddress>(&reference.destination)) {
      return {mesh_.FindServiceByIp(address->network, address->ip, source_.ns),
              mesh_.FindWorkloadByIp(address->network, address->ip)};
    }
    const auto& name = std::get<NamespacedHostname>(reference.destination);
    return {mesh_.FindService(name.ns, name.hostname),
            mesh_.FindWorkloadByHostname(name.ns, name.hostname)};
  }

  // Returns the service that the reference names, if it is one.
  const Service* OfferIfUnknown(const Gateway* reference) {
    if (reference == nullptr) return nullptr;
    const auto [service, workload] = Resolve(*reference);
    if (service == nullptr && workload == nullptr) Offer(reference->ToString());
    return service;
  }

  void Consider(const Gateway* waypoint) {
    if (const Service* service = OfferIfUnknown(waypoint)) ConsiderGatewaysOf(*service);
  }

  void ConsiderGatewaysOf(const Service& service) {
    mesh_.ForEachEndpoint(service, [this](const Endpoint& endpoint) {
      if (found_ || endpoint.workload->network == source_.network) return;
      OfferIfUnknown(endpoint.workload->network_gateway.get());
    });
  }

  void Offer(std::string name) {
    if (!found_ && std::ranges::find(requested_, name) == requested_.end())
      found_ = std::move(name);
  }

  const Snapshot& mesh_;
  const Workload& source_;
  std::span<const std::string> requested_;
  std::optional<std::string> found_;
};

}  // namespace

std::optional<std::string> NextMissingResource(const Snapshot& mesh, const Workload& source,
                                               const SocketAddress& target,
                                               std::span<const std::string> requested) {
  MissingResourceSearch search(mesh, source, requested);
  search.ConsiderTarget(target);
  return search.Take();
}

}  // namespace culvert::mesh
