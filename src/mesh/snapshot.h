// The whole mesh at one moment. Immutable, so any thread reads it without a lock.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "base/pinned.h"
#include "mesh/model.h"
#include "mesh/policy.h"

namespace culvert::mesh {

struct Indexes;

// The Store makes snapshots. The pointers that one returns live as long as it does, and null means
// "none". No lookup touches a reference count.
class Snapshot : Pinned {
 public:
  Snapshot();  // An empty mesh.
  explicit Snapshot(const Indexes& indexes);
  ~Snapshot();

  // The revision is equal in two snapshots of one Store only if their policies are the same. A
  // verdict holds for as long as this and the local workload's revision() stay the same.
  [[nodiscard]] std::uint64_t policy_revision() const;
  // This revision covers the records of all workloads on this node.
  [[nodiscard]] std::uint64_t local_revision() const;

  [[nodiscard]] const Workload* FindWorkload(std::string_view uid) const;
  // Returns the record of a pod on this node.
  [[nodiscard]] const Workload* FindLocalWorkload(std::string_view name, std::string_view ns,
                                                  std::string_view service_account) const;
  // Never returns a host-network workload. Among several it prefers, in order: a pod, a healthy
  // pod, one that is no entry, one with HBONE, with a waypoint, a healthy one, the last to get the
  // address. See FindOwner().
  [[nodiscard]] const Workload* FindWorkloadByIp(std::string_view network,
                                                 const IpAddress& ip) const;
  [[nodiscard]] const Workload* FindWorkloadByHostname(std::string_view ns,
                                                       std::string_view hostname) const;

  // Returns whether the service is a Kubernetes Service and not a ServiceEntry. Its name alone
  // decides only in a mesh whose source states the IP families of no Service. istiod always has
  // one: the API server's.
  [[nodiscard]] bool IsKubernetes(const Service& service) const;
  // Finds a service by key, whatever its visibility.
  [[nodiscard]] const Service* FindService(std::string_view ns, std::string_view hostname) const;
  // Searches the services that are visible from `client_ns`. Exact addresses come first: a
  // Kubernetes Service, the client's namespace, a canonical service, the earliest. Then prefixes:
  // the client's namespace, the longest, a canonical service, the earliest.
  [[nodiscard]] const Service* FindServiceByIp(std::string_view network, const IpAddress& ip,
                                               std::string_view client_ns) const;
  // The client's namespace comes before a Kubernetes Service, since a namespace may override a name
  // for itself.
  [[nodiscard]] const Service* FindServiceByHostname(std::string_view hostname,
                                                     std::string_view client_ns) const;
  // Returns the services of all namespaces, visible or not, in order of arrival. `hostname` is in
  // lower case, without a trailing dot, and a wildcard is plain text here.
  [[nodiscard]] std::vector<const Service*> ServicesByHostname(std::string_view hostname) const;
  // Visits the members that the service's health policy admits, in no particular order.
  void ForEachEndpoint(const Service& service,
                       const std::function<void(const Endpoint&)>& visit) const;

  // Finds a policy by "namespace/name".
  [[nodiscard]] const Policy* FindPolicy(std::string_view key) const;
  // Returns the keys, sorted, of the policies that local workloads name and that have not arrived.
  [[nodiscard]] std::vector<std::string_view> MissingPolicies() const;

  // These visit the records in no particular order.
  void ForEachWorkload(const std::function<void(const Workload&)>& visit) const;
  void ForEachService(const std::function<void(const Service&)>& visit) const;
  void ForEachPolicy(const std::function<void(const Policy&)>& visit) const;
  [[nodiscard]] std::size_t workload_count() const;
  [[nodiscard]] std::size_t service_count() const;
  [[nodiscard]] std::size_t policy_count() const;

  // Only code in this folder may use the indexes.
  [[nodiscard]] const Indexes& indexes() const { return *indexes_; }

 private:
  std::unique_ptr<const Indexes> indexes_;
};

}  // namespace culvert::mesh
