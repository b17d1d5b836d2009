// Routes a pod's outgoing connection.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "base/error.h"
#include "base/random.h"
#include "base/spiffe_id.h"
#include "mesh/model.h"
#include "mesh/settings.h"
#include "mesh/snapshot.h"

namespace culvert::mesh {

// Names one port of one address of one workload, across snapshots.
struct EndpointKey {
  std::uint64_t host = 0;  // A hash of the workload's uid and the address.
  std::uint16_t port = 0;  // The application's port, not the tunnel's.

  bool operator==(const EndpointKey&) const = default;
};

// Lists the endpoints to avoid when choosing among a service's endpoints.
struct Avoid {
  // These were already tried for this connection, and are never chosen.
  std::span<const EndpointKey> tried;
  // An endpoint that failed recently is chosen only if no other is left in any failover tier. The
  // function may be unset.
  std::function<bool(const EndpointKey&)> failed_recently;
};

struct OutboundRequest {
  IpAddress source_ip;
  SocketAddress target;
};

// A peer must present one of these.
struct AcceptedIdentities {
  std::span<const SpiffeId> of_service;
  const SpiffeId* of_workload = nullptr;

  // Returns the identities in a stable order, without repeats.
  [[nodiscard]] std::vector<SpiffeId> ToVector() const;
};

// A route points into the snapshot, so copy what must outlive it.
struct Route {
  enum class Kind : std::uint8_t {
    kPassthrough,  // Plain TCP to the target, which the mesh does not route.
    kTcp,          // Plain TCP to a known workload.
    kHbone,
    kDoubleHbone,  // HBONE inside HBONE, through another network's gateway.
  };
  enum class Reason : std::uint8_t {
    kUnknownAddress,
    kPassthroughService,
    kWorkloadAddress,
    kServiceEndpoint,
    kServiceWaypoint,
    kWorkloadWaypoint,
  };

  Kind kind = Kind::kPassthrough;
  Reason reason = Reason::kUnknownAddress;

  // This is the address to dial. If `next_hop_hostname` is set, only the port counts: resolve the
  // name, and take an address of `preferred_family` if it has one.
  SocketAddress next_hop;
  std::string_view next_hop_hostname;
  Family preferred_family = Family::kV4;

  // The parts of the CONNECT authority; see Authority().
  SocketAddress authority;
  std::string_view authority_hostname;  // If set, it replaces the IP.
  bool authority_is_next_hop = false;   // If set, the next hop's resolved IP replaces the IP.

  AcceptedIdentities identities;        // The next hop's. A tunnel always has some.
  AcceptedIdentities inner_identities;  // The far end's. Double HBONE always has some.

  // This is the dialled service, if it or its waypoint was chosen. Telemetry and the `forwarded`
  // header use it.
  const Service* service = nullptr;
  // The next hop is an endpoint, a waypoint or a gateway. It is null for a passthrough.
  const Workload* workload = nullptr;
  // For double HBONE, this is the endpoint or waypoint that made us choose that network.
  const Workload* remote_workload = nullptr;

  EndpointKey endpoint;    // The next hop's key. It is unset for a passthrough.
  bool retryable = false;  // The hop is one of a service's endpoints, so another may be left.

  [[nodiscard]] bool via_waypoint() const {
    return reason == Reason::kServiceWaypoint || reason == Reason::kWorkloadWaypoint;
  }
  // Returns the CONNECT authority, of both tunnels if there are two, given the IP that is being
  // dialled.
  [[nodiscard]] std::string Authority(const IpAddress& next_hop_ip) const;
};

// An endpoint that had a chance of being chosen, in proportion to its capacity.
struct Candidate {
  const Workload* workload = nullptr;
  std::uint16_t port = 0;
};

// Routes a connection from the local workload `source`, refusing one that would loop back to the
// proxy. Allocates only to describe a failure. To explain a route, pass `candidates`: it gets the
// endpoints or waypoints that the choice was made among, at the cost of visiting them all.
[[nodiscard]] Result<Route> RouteOutbound(const Snapshot& mesh, const Settings& settings,
                                          const Workload& source, const OutboundRequest& request,
                                          const Avoid& avoid, Random& random,
                                          std::vector<Candidate>* candidates = nullptr);

}  // namespace culvert::mesh

template <>
struct std::hash<culvert::mesh::EndpointKey> {
  std::size_t operator()(const culvert::mesh::EndpointKey& key) const noexcept {
    return key.host + key.port;
  }
};
