// Workloads and services, as plain records. A source of configuration fills one in and gives it to
// the Store; from then on it is immutable.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/address.h"
#include "base/spiffe_id.h"
#include "mesh/interned.h"

namespace culvert::mesh {

struct NetworkAddress {
  Name network;  // Empty for the default network.
  IpAddress ip;

  // Returns "network/ip".
  [[nodiscard]] std::string ToString() const;
  bool operator==(const NetworkAddress&) const = default;
};

struct NetworkCidr {
  Name network;
  Cidr cidr;

  bool operator==(const NetworkCidr&) const = default;
};

// This is the key of a service. It also names a workload by its hostname.
struct NamespacedHostname {
  Name ns;
  Name hostname;

  // Parses "namespace/hostname", split at the first slash. Fails without one.
  [[nodiscard]] static std::optional<NamespacedHostname> Parse(std::string_view text);
  [[nodiscard]] std::string ToString() const;
  bool operator==(const NamespacedHostname&) const = default;
};

// A reference to a waypoint or to a network gateway.
struct Gateway {
  std::variant<NetworkAddress, NamespacedHostname> destination;
  std::uint16_t hbone_port = 0;

  // Returns the destination without the port.
  [[nodiscard]] std::string ToString() const;
  bool operator==(const Gateway&) const = default;
};

struct Port {
  std::uint16_t service_port = 0;
  std::uint16_t target_port = 0;  // In a service, 0 is a named port, which each endpoint maps.

  bool operator==(const Port&) const = default;
};

// Returns the target port of `service_port`, if it is listed. Of two entries for one port the last
// counts.
[[nodiscard]] std::optional<std::uint16_t> FindTargetPort(std::span<const Port> ports,
                                                          std::uint16_t service_port);

// A workload's membership of one service.
struct Membership {
  NamespacedHostname service;
  std::vector<Port> ports;

  bool operator==(const Membership&) const = default;
};

struct Locality {
  Name region;
  Name zone;
  Name subzone;

  bool operator==(const Locality&) const = default;
};

// Makes a workload a sandwiched waypoint: the proxy terminates its tunnels and passes it the
// plaintext.
struct ApplicationTunnel {
  enum class Protocol : std::uint8_t { kNone, kProxy };

  Protocol protocol = Protocol::kNone;
  std::uint16_t port = 0;  // 0 means the port that the client asked for.

  bool operator==(const ApplicationTunnel&) const = default;
};

enum class TunnelProtocol : std::uint8_t { kTcp, kHbone };
enum class WorkloadType : std::uint8_t { kDeployment, kCronJob, kPod, kJob };

// Returns "deployment", "cronjob", "pod" or "job".
[[nodiscard]] std::string_view ToString(WorkloadType type);

// Says what istiod made a workload from. Kubernetes assigns a pod's address, while anyone who may
// write an entry can give it any address.
enum class WorkloadOrigin : std::uint8_t { kServiceEntry, kWorkloadEntry, kOther, kPod };

struct Workload {
  std::string uid;  // The key.
  std::string name;
  Name ns;
  Name service_account;  // If it is empty, the Store sets "default".
  Name trust_domain;     // If it is empty, the Store sets "cluster.local".
  Name cluster_id;       // If it is empty, the Store sets "Kubernetes".
  Name network;
  Name node;
  Name hostname;
  Name workload_name;
  Name canonical_name;
  Name canonical_revision;
  Locality locality;
  std::vector<IpAddress> ips;
  List<Membership> services;          // The Store sorts them.
  List<Name> authorization_policies;  // Each is "namespace/name".
  Interned<Gateway> waypoint;
  Interned<Gateway> network_gateway;
  std::uint32_t capacity = 1;
  std::optional<ApplicationTunnel> application_tunnel;
  TunnelProtocol protocol = TunnelProtocol::kTcp;
  WorkloadType workload_type = WorkloadType::kDeployment;
  bool healthy = true;
  bool host_network = false;
  bool native_tunnel = false;

  // The Store computes these fields, and ignores the values that it is given.
  struct Derived {
    Interned<SpiffeId> identity;
    std::uint64_t uid_hash = 0;
    std::uint64_t revision = 0;
    std::uint64_t arrival = 0;  // Orders workloads by when they got their present addresses.

    bool operator==(const Derived&) const = default;
  } derived;

  // Returns null if the fields do not form a valid identity. No tunnel is then routed to the
  // workload, and it must be given no certificate.
  [[nodiscard]] const SpiffeId* identity() const { return derived.identity.get(); }
  // A revision is never 0, is never reused within a Store, and changes only when the record's
  // content changes. Keep it to tell whether a later snapshot has a different record.
  [[nodiscard]] std::uint64_t revision() const { return derived.revision; }
  // Derives the origin from the uid.
  [[nodiscard]] WorkloadOrigin origin() const;
  [[nodiscard]] bool HasIp(const IpAddress& ip) const;
  // Returns null unless the workload belongs to that service.
  [[nodiscard]] const Membership* FindMembership(const Name& service_ns,
                                                 const Name& service_hostname) const;

  bool operator==(const Workload&) const = default;
};

struct LoadBalancing {
  enum class Mode : std::uint8_t { kStandard, kStrict, kFailover, kPassthrough };
  enum class Scope : std::uint8_t { kRegion, kZone, kSubzone, kNode, kCluster, kNetwork };

  Mode mode = Mode::kStandard;
  std::vector<Scope> preferences;
  bool allow_unhealthy = false;

  bool operator==(const LoadBalancing&) const = default;
};

struct WeightedWaypoint {
  Gateway destination;
  std::uint32_t weight = 0;

  bool operator==(const WeightedWaypoint&) const = default;
};

enum class IpFamilies : std::uint8_t { kAutomatic, kV4Only, kV6Only, kDual };
enum class Visibility : std::uint8_t { kPublic, kNamespace };

struct Service {
  Name name;
  Name ns;  // The namespace and the hostname form the key.
  Name hostname;
  std::vector<NetworkAddress> vips;
  std::vector<NetworkCidr> cidr_vips;  // The Store moves those of full length to `vips`.
  std::vector<Port> ports;
  std::vector<std::string> subject_alt_names;
  Interned<Gateway> waypoint;
  std::vector<WeightedWaypoint> weighted_waypoints;
  LoadBalancing load_balancing;
  IpFamilies ip_families = IpFamilies::kAutomatic;
  Visibility visibility = Visibility::kPublic;
  bool canonical = false;

  // The Store computes these fields, and ignores the values that it is given.
  struct Derived {
    std::vector<SpiffeId> identities;  // The subject_alt_names that are identities.
    std::uint64_t arrival = 0;         // Orders services by when they were first stored.
    Name dns_name;                     // The hostname in lower case, without a trailing dot.
    bool kubernetes_name = false;      // The hostname is <name>.<namespace>.svc.*.

    bool operator==(const Derived&) const = default;
  } derived;

  // A ServiceEntry can have a Service's name, but istiod never states an entry's IP families.
  [[nodiscard]] bool IsSurelyKubernetes() const {
    return derived.kubernetes_name && ip_families != IpFamilies::kAutomatic;
  }
  [[nodiscard]] bool IsPassthrough() const {
    return load_balancing.mode == LoadBalancing::Mode::kPassthrough;
  }
  [[nodiscard]] bool HasWaypoint() const;
  [[nodiscard]] bool Lists(std::uint16_t port) const {
    return FindTargetPort(ports, port).has_value();
  }
  [[nodiscard]] bool Permits(Family family) const {
    return ip_families != (family == Family::kV4 ? IpFamilies::kV6Only : IpFamilies::kV4Only);
  }
  [[nodiscard]] bool VisibleFrom(std::string_view client_ns) const {
    return visibility == Visibility::kPublic || ns == client_ns;
  }
  // Returns whether `ip` is an exact address of the service, and not merely in one of its prefixes.
  [[nodiscard]] bool HasVip(std::string_view network, const IpAddress& ip) const;
  // Returns the port on which a member serves `service_port`: by its own mapping, else by the
  // service's. Without a membership, only the service's counts.
  [[nodiscard]] std::optional<std::uint16_t> TargetPort(const Membership* membership,
                                                        std::uint16_t service_port) const;
  // Returns whether the health policy lets the workload be an endpoint.
  [[nodiscard]] bool Admits(const Workload& workload) const {
    return workload.healthy || load_balancing.allow_unhealthy;
  }

  bool operator==(const Service&) const = default;
};

struct Endpoint {
  const Workload* workload = nullptr;
  const Membership* membership = nullptr;  // The workload's membership of this service.
};

}  // namespace culvert::mesh
