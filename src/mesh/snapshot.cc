#include "mesh/snapshot.h"

#include <algorithm>
#include <tuple>

#include "mesh/hash.h"
#include "mesh/indexes.h"

namespace culvert::mesh {
namespace {

// Health comes before age so that a late update to a terminating pod cannot take its address back
// from the pod that has it now.
auto ClaimOf(const Workload& workload) {
  const bool is_pod = workload.uid.contains("//Pod/");
  return std::tuple(is_pod, is_pod && workload.healthy, workload.protocol == TunnelProtocol::kHbone,
                    workload.healthy, workload.derived.arrival);
}

template <typename Predicate>
const Workload* BestWorkload(const HashTrie<const Workload*>& index, std::uint64_t hash,
                             const Predicate& matches) {
  const Workload* best = nullptr;
  index.ForEachUnder(hash, [&](const Workload* workload) {
    if (matches(*workload) && (best == nullptr || ClaimOf(*workload) > ClaimOf(*best))) {
      best = workload;
    }
  });
  return best;
}

// Keeps the best of the services offered to it, as one client sees them.
class BestService {
 public:
  explicit BestService(std::string_view client_ns) : client_ns_(client_ns) {}

  void Offer(const Service& service, unsigned prefix_length = 0) {
    if (!service.VisibleFrom(client_ns_)) return;
    const Rank rank(service.ns == client_ns_, prefix_length, service.canonical,
                    ~service.derived.arrival);
    if (best_ != nullptr && rank <= rank_) return;
    best_ = &service;
    rank_ = rank;
  }
  [[nodiscard]] const Service* get() const { return best_; }

 private:
  using Rank = std::tuple<bool, unsigned, bool, std::uint64_t>;

  std::string_view client_ns_;
  const Service* best_ = nullptr;
  Rank rank_;
};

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

const Service* Snapshot::FindService(std::string_view ns, std::string_view hostname) const {
  return indexes_->FindService(ns, hostname);
}

const Service* Snapshot::FindServiceByIp(std::string_view network, const IpAddress& ip,
                                         std::string_view client_ns) const {
  BestService best(client_ns);
  const auto offer = [&](const Service& service, unsigned length = 0) {
    best.Offer(service, length);
  };
  indexes_->service_addresses.ForEachExact(network, ip, offer);
  if (best.get() == nullptr) indexes_->service_addresses.ForEachCovering(network, ip, offer);
  return best.get();
}

const Service* Snapshot::FindServiceByHostname(std::string_view hostname,
                                               std::string_view client_ns) const {
  BestService best(client_ns);
  indexes_->services_by_hostname.ForEachUnder(Hash(hostname), [&](const Service* service) {
    if (service->hostname == hostname) best.Offer(*service);
  });
  return best.get();
}

std::vector<const Service*> Snapshot::ServicesByHostname(std::string_view hostname) const {
  std::vector<const Service*> services;
  indexes_->services_by_hostname.ForEachUnder(Hash(hostname), [&](const Service* service) {
    if (service->hostname == hostname) services.push_back(service);
  });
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
