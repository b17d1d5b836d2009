// Chooses among a service's endpoints. Private to this folder.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/address.h"
#include "base/random.h"
#include "mesh/endpoint_index.h"
#include "mesh/model.h"
#include "mesh/outbound.h"
#include "mesh/snapshot.h"

namespace culvert::mesh {

// A workload to send a connection to.
struct Hop {
  const Workload* workload = nullptr;
  const Service* service = nullptr;  // The service that it was chosen from, if any.
  std::optional<IpAddress> ip;       // Unset if it has no usable IP. It may still have a hostname.
  std::uint16_t port = 0;

  [[nodiscard]] bool dialable() const { return ip || !workload->hostname.empty(); }
  [[nodiscard]] EndpointKey Key() const;
};

// Describes what the caller needs a hop for.
struct HopRequest {
  enum class Role : std::uint8_t {
    kEndpoint,
    kServiceWaypoint,
    kWorkloadWaypoint,
    kNetworkGateway,
  };

  Role role = Role::kEndpoint;
  // The dialled address. Its family is preferred, and its port is the service's.
  SocketAddress address;

  // Returns whether a hop on another network is reached through that network's gateway.
  [[nodiscard]] bool crosses_networks() const {
    return role == Role::kEndpoint || role == Role::kServiceWaypoint;
  }
};

// A Balancer lives for one routing decision.
class Balancer {
 public:
  Balancer(const Snapshot& mesh, const Workload& client, const Avoid& avoid, Random& random)
      : mesh_(&mesh), client_(&client), avoid_(&avoid), random_(&random) {}

  // Picks an endpoint, weighted by capacity, from the best tier that has a usable one. If none is
  // usable, it may return one that cannot be reached, so that the caller can say what is wrong with
  // it.
  [[nodiscard]] std::optional<Hop> Choose(const Service& service, const HopRequest& request,
                                          std::vector<Candidate>* candidates);
  // Does the same for the service or workload that `gateway` refers to, preferring the family of
  // `target`.
  [[nodiscard]] std::optional<Hop> Follow(const Gateway& gateway, HopRequest::Role role,
                                          const IpAddress& target,
                                          std::vector<Candidate>* candidates);

 private:
  // These are the conditions on an endpoint, strictest first. Each excludes the endpoints that were
  // already tried.
  enum class Requirement : std::uint8_t { kNoRecentFailure, kReachable, kListed };

  struct Search {
    const Service* service = nullptr;
    HopRequest request;
    Requirement requirement = Requirement::kNoRecentFailure;
    std::vector<Candidate>* candidates = nullptr;
  };

  [[nodiscard]] std::optional<Hop> SearchRelaxing(const Gateway* gateway, Search search);
  [[nodiscard]] std::optional<Hop> FollowAt(const Gateway& gateway, Search search);
  [[nodiscard]] std::optional<Hop> ChooseAt(const Search& search);
  [[nodiscard]] std::optional<Hop> ChooseIn(const Pool& pool, Tier tier, const Search& search);
  [[nodiscard]] std::optional<Hop> Consider(const Member& member, Tier tier, const Search& search);
  [[nodiscard]] bool MeetsRequirement(const Hop& hop, const Search& search);

  const Snapshot* mesh_;
  const Workload* client_;
  const Avoid* avoid_;
  Random* random_;
};

}  // namespace culvert::mesh
