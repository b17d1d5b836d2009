#include "mesh/snapshot.h"

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "mesh/best_service.h"
#include "mesh/hash.h"
#include "mesh/indexes.h"

namespace culvert::mesh {
namespace {

// Health comes before age so that a late update to a terminating pod cannot take its address back
// from the pod that has it now.
auto RankOf(const Workload& workload) {
  const WorkloadOrigin origin = workload.origin();
  const bool is_pod = origin == WorkloadOrigin::kPod;
  return std::tuple(is_pod, is_pod && workload.healthy, origin == WorkloadOrigin::kOther,
                    workload.protocol == TunnelProtocol::kHbone, !is_pod && workload.waypoint,
                    workload.healthy, workload.derived.arrival);
}

template <typename Predicate>
const Workload* BestWorkload(const HashTrie<const Workload*>& index, std::uint64_t hash,
                             const Predicate& matches) {
  const Workload* best = nullptr;
  index.ForEachUnder(hash, [&](const Workload* workload) {
    if (matches(*workload) && (best == nullptr || RankOf(*workload) > RankOf(*best))) {
      best = workload;
    }
  });
  return best;
}

}  // namespace

Snapshot::Snapshot() : Snapshot(Indexes()) {}
Snapshot::Snapshot(const Indexes& indexes) : indexes_(std::make_unique<Indexes>(indexes)) {}
Snapshot::~Snapshot() = default;

std::uint64_t Snapshot::policy_revision() const { return indexes_->policy_revision; }
std::uint64_t Snapshot::local_revision() const { return indexes_->local_revision; }

const Workload* Snapshot::FindWorkload(std::string_view uid) const {
  return indexes_->FindWorkload(uid);
}

const Workload* Snapshot::FindLocalWorkload(std::string_view name, std::string_view ns,
                                            std::string_view service_account) const {
  return BestWorkload(indexes_->local_workloads, Hash(ns, name), [&](const Workload& workload) {
    return workload.name == name && workload.ns == ns &&
           workload.service_account == service_account;
  });
}

const Workload* Snapshot::FindWorkloadByIp(std::string_view network, const IpAddress& ip) const {
  return BestWorkload(indexes_->workloads_by_ip, Hash(network, ip), [&](const Workload& workload) {
    return workload.network == network && workload.HasIp(ip);
  });
}

const Workload* Snapshot::FindWorkloadByHostname(std::string_view ns,
                                                 std::string_view hostname) const {
  return BestWorkload(
      indexes_->workloads_by_hostname, Hash(ns, hostname),
      [&](const Workload& workload) { return workload.ns == ns && workload.hostname == hostname; });
}

bool Snapshot::IsKubernetes(const Service& service) const {
  return indexes_->sure_kubernetes_services > 0 ? service.IsSurelyKubernetes()
                                                : service.derived.kubernetes_name;
}

const Service* Snapshot::FindService(std::string_view ns, std::string_view hostname) const {
  return indexes_->FindService(ns, hostname);
}

const Service* Snapshot::FindServiceByIp(std::string_view network, const IpAddress& ip,
                                         std::string_view client_ns) const {
  BestService best(*this, client_ns);
  indexes_->service_addresses.ForEachExact(
      network, ip, [&](const Service& service) { best.OfferForAddress(service); });
  if (best.get() != nullptr) return best.get();
  indexes_->service_addresses.ForEachCovering(
      network, ip, [&](const Service& service, unsigned length) { best.Offer(service, length); });
  return best.get();
}

const Service* Snapshot::FindServiceByHostname(std::string_view hostname,
                                               std::string_view client_ns) const {
  BestService best(*this, client_ns);
  indexes_->ForEachServiceNamed(CanonicalHostname(hostname),
                                [&](const Service& service) { best.Offer(service); });
  return best.get();
}

std::vector<const Service*> Snapshot::ServicesByHostname(std::string_view hostname) const {
  std::vector<const Service*> services;
  indexes_->ForEachServiceNamed(hostname,
                                [&](const Service& service) { services.push_back(&service); });
  std::ranges::sort(services, {}, [](const Service* service) { return service->derived.arrival; });
  return services;
}

void Snapshot::ForEachEndpoint(const Service& service,
                               const std::function<void(const Endpoint&)>& visit) const {
  const Pool* pool = indexes_->endpoints.FindAll(service);
  if (pool == nullptr) return;
  const auto visit_admitted = [&](const Member& member) {
    const Workload& workload = *member.endpoint.workload;
    if (member.IsIn(service, kAnywhere, workload) && service.Admits(workload)) {
      visit(member.endpoint);
    }
  };
  pool->ForEach(visit_admitted);
}

const Policy* Snapshot::FindPolicy(std::string_view key) const { return indexes_->FindPolicy(key); }

std::vector<std::string_view> Snapshot::MissingPolicies() const {
  std::vector<std::string_view> keys;
  indexes_->missing_policies.ForEach([&](const Name& key) { keys.push_back(key); });
  std::ranges::sort(keys);
  return keys;
}

void Snapshot::ForEachWorkload(const std::function<void(const Workload&)>& visit) const {
  indexes_->workloads.ForEach([&](const auto& workload) { visit(*workload); });
}

void Snapshot::ForEachService(const std::function<void(const Service&)>& visit) const {
  indexes_->services.ForEach([&](const auto& service) { visit(*service); });
}

void Snapshot::ForEachPolicy(const std::function<void(const Policy&)>& visit) const {
  indexes_->policies.ForEach([&](const KeyedPolicy& keyed) { visit(*keyed.policy); });
}

std::size_t Snapshot::workload_count() const { return indexes_->workloads.size(); }
std::size_t Snapshot::service_count() const { return indexes_->services.size(); }
std::size_t Snapshot::policy_count() const { return indexes_->policies.size(); }

}  // namespace culvert::mesh
