#include "mesh/store.h"

#include <optional>
#include <utility>

#include "mesh/hash.h"
#include "mesh/indexes.h"
#include "mesh/local_records.h"
#include "mesh/match_index.h"
#include "mesh/normalize.h"

namespace culvert::mesh {
namespace {

// Matches an index entry, owning or not, that points to `record`.
template <typename Record>
auto PointsTo(const Record& record) {
  return [&record](const auto& held) { return &*held == &record; };
}

const LoadBalancing& BalancingOf(const Service* service) {
  static const LoadBalancing kDefault;
  return service != nullptr ? service->load_balancing : kDefault;
}

const LoadBalancing& BalancingOf(const Indexes& indexes, const Membership& membership) {
  return BalancingOf(indexes.FindService(membership.service.ns, membership.service.hostname));
}

// Visits each secondary index that lists the workload, with the hash that it is listed under.
template <typename Visitor>
void ForEachListing(Indexes& indexes, const Workload& workload, bool local, const Visitor& visit) {
  if (!workload.host_network) {
    for (const IpAddress& ip : workload.ips) {
      visit(indexes.workloads_by_ip, Hash(workload.network, ip));
    }
  }
  if (!workload.hostname.empty()) {
    visit(indexes.workloads_by_hostname, Hash(workload.ns, workload.hostname));
  }
  if (local && !workload.name.empty()) {
    visit(indexes.local_workloads, Hash(workload.ns, workload.name));
  }
}

template <typename Visitor>
void ForEachListing(Indexes& indexes, const Policy& policy, const Visitor& visit) {
  if (policy.scope == Policy::Scope::kGlobal) {
    visit(indexes.global_policies, Hash(policy.ns, policy.name));
  } else if (policy.scope == Policy::Scope::kNamespace) {
    visit(indexes.namespace_policies, Hash(policy.ns));
  }
}

}  // namespace

Store::Store(std::string_view node_name)
    : node_name_(node_name),
      draft_(std::make_unique<Indexes>()),
      identities_(std::make_unique<LocalIdentities>()),
      named_policies_(std::make_unique<NamedPolicies>(*draft_)),
      published_(std::make_shared<Snapshot>()) {}

Store::~Store() = default;

void Store::Subscribe(Listener listener) { listeners_.push_back(std::move(listener)); }

bool Store::IsLocal(const Workload& workload) const {
  return node_name_.empty() || workload.node == node_name_;
}

void Store::Upsert(Workload workload) {
  Normalize(workload);
  workload.derived.arrival = last_revision_ + 1;
  if (const Workload* old = draft_->FindWorkload(workload.uid)) {
    if (old->network == workload.network && old->ips == workload.ips) {
      workload.derived.arrival = old->derived.arrival;
    }
    workload.derived.revision = old->revision();
    if (workload == *old) return;
    RemoveFromIndexes(*old);
  }
  workload.derived.revision = ++last_revision_;
  AddToIndexes(std::make_shared<const Workload>(std::move(workload)));
}

bool Store::RemoveWorkload(std::string_view uid) {
  const Workload* old = draft_->FindWorkload(uid);
  if (old == nullptr) return false;
  RemoveFromIndexes(*old);
  return true;
}

void Store::AddToIndexes(std::shared_ptr<const Workload> record) {
  const Workload& workload = *record;
  draft_->workloads.Insert(workload.derived.uid_hash, std::move(record));
  ForEachListing(*draft_, workload, IsLocal(workload),
                 [&](auto& index, std::uint64_t hash) { index.Insert(hash, &workload); });
  for (const Membership& membership : workload.services) {
    draft_->endpoints.Add({&workload, &membership}, BalancingOf(*draft_, membership));
  }
  if (IsLocal(workload)) {
    identities_->Add(workload);
    named_policies_->Add(workload);
    draft_->local_revision = last_revision_;
  }
}

void Store::RemoveFromIndexes(const Workload& workload) {
  ++last_revision_;
  if (IsLocal(workload)) {
    identities_->Remove(workload);
    named_policies_->Remove(workload);
    draft_->local_revision = last_revision_;
  }
  for (const Membership& membership : workload.services) {
    draft_->endpoints.Remove({&workload, &membership}, BalancingOf(*draft_, membership));
  }
  ForEachListing(*draft_, workload, IsLocal(workload),
                 [&](auto& index, std::uint64_t hash) { index.Erase(hash, PointsTo(workload)); });
  draft_->workloads.Erase(workload.derived.uid_hash, PointsTo(workload));  // This may free it.
}

void Store::Upsert(Service service) {
  Normalize(service);
  const Service* old = draft_->FindService(service.ns, service.hostname);
  service.derived.arrival = old != nullptr ? old->derived.arrival : last_revision_ + 1;
  if (old != nullptr && service == *old) return;
  ++last_revision_;
  draft_->endpoints.Regroup({service.ns, service.hostname}, BalancingOf(old),
                            service.load_balancing);
  if (old != nullptr) RemoveFromIndexes(*old);
  AddToIndexes(std::make_shared<const Service>(std::move(service)));
}

bool Store::RemoveService(std::string_view key) {
  const std::optional<NamespacedHostname> host = NamespacedHostname::Parse(key);
  const Service* old = host ? draft_->FindService(host->ns, host->hostname) : nullptr;
  if (!host || old == nullptr) return false;
  ++last_revision_;
  draft_->endpoints.Regroup(*host, old->load_balancing, BalancingOf(nullptr));
  RemoveFromIndexes(*old);
  return true;
}

void Store::AddToIndexes(std::shared_ptr<const Service> record) {
  const Service& service = *record;
  draft_->services.Insert(Hash(service.ns, service.hostname), std::move(record));
  draft_->services_by_hostname.Insert(Hash(service.derived.dns_name), &service);
  draft_->service_addresses.Add(service);
  if (service.IsSurelyKubernetes()) ++draft_->sure_kubernetes_services;
}

void Store::RemoveFromIndexes(const Service& service) {
  if (service.IsSurelyKubernetes()) --draft_->sure_kubernetes_services;
  draft_->service_addresses.Remove(service);
  draft_->services_by_hostname.Erase(Hash(service.derived.dns_name), PointsTo(service));
  // This may free it.
  draft_->services.Erase(Hash(service.ns, service.hostname), PointsTo(service));
}

void Store::Upsert(Policy policy) {
  const Name key = policy.Key();
  if (const Policy* old = draft_->FindPolicy(key); old != nullptr && *old == policy) return;
  RemovePolicy(key);
  IndexLongLists(policy);
  const auto record = std::make_shared<const Policy>(std::move(policy));
  draft_->policies.Insert(Hash(key), {.key = key, .policy = record});
  ForEachListing(*draft_, *record,
                 [&](auto& index, std::uint64_t hash) { index.Insert(hash, record.get()); });
  named_policies_->Refresh(key);
  draft_->policy_revision = ++last_revision_;
}

bool Store::RemovePolicy(std::string_view key) {
  const Policy* old = draft_->FindPolicy(key);
  if (old == nullptr) return false;
  const Name name = key;
  ForEachListing(*draft_, *old,
                 [&](auto& index, std::uint64_t hash) { index.Erase(hash, PointsTo(*old)); });
  draft_->policies.Erase(Hash(name), [&](const KeyedPolicy& held) { return held.key == name; });
  named_policies_->Refresh(name);
  draft_->policy_revision = ++last_revision_;
  return true;
}

std::shared_ptr<const Snapshot> Store::Publish() {
  if (published_revision_ != last_revision_ && hold_.expired()) {
    published_revision_ = last_revision_;
    retired_.push_back(std::exchange(published_, std::make_shared<Snapshot>(*draft_)));
    LocalIdentities::Changes changes = identities_->TakeChanges();
    if (node_name_.empty()) changes.to_prefetch.clear();
    const Update update{.snapshot = published_,
                        .identities_to_prefetch = std::move(changes.to_prefetch),
                        .identities_to_forget = std::move(changes.to_forget)};
    for (const Listener& listener : listeners_) listener(update);
  }
  FreeRetired();
  return published_;
}

void Store::FreeRetired() {
  std::erase_if(retired_, [](const auto& snapshot) { return snapshot.use_count() == 1; });
}

std::shared_ptr<const void> Store::DeferPublishing() {
  std::shared_ptr<const void> hold = hold_.lock();
  if (!hold) hold_ = hold = std::make_shared<bool>();
  return hold;
}

}  // namespace culvert::mesh
