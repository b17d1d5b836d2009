#include "mesh/local_records.h"

#include <utility>

#include "mesh/hash.h"

namespace culvert::mesh {
namespace {

bool NeedsCertificate(const Workload& workload) {
  return workload.protocol == TunnelProtocol::kHbone || workload.native_tunnel;
}

}  // namespace

LocalIdentities::Uses& LocalIdentities::Touch(const SpiffeId& identity) {
  Uses& uses = uses_[identity];
  at_last_report_.try_emplace(identity, uses);
  return uses;
}

void LocalIdentities::Add(const Workload& workload) {
  if (workload.identity() == nullptr) return;
  Uses& uses = Touch(*workload.identity());
  ++uses.workloads;
  if (NeedsCertificate(workload)) ++uses.tunnelled;
}

void LocalIdentities::Remove(const Workload& workload) {
  if (workload.identity() == nullptr) return;
  Uses& uses = Touch(*workload.identity());
  --uses.workloads;
  if (NeedsCertificate(workload)) --uses.tunnelled;
}

LocalIdentities::Changes LocalIdentities::TakeChanges() {
  Changes changes;
  for (const auto& [identity, before] : std::exchange(at_last_report_, {})) {
    const Uses now = uses_[identity];
    if (now.tunnelled > 0 && before.tunnelled == 0) changes.to_prefetch.push_back(identity);
    if (now.workloads > 0) continue;
    if (before.workloads > 0) changes.to_forget.push_back(identity);
    uses_.erase(identity);
  }
  return changes;
}

void NamedPolicies::Add(const Workload& workload) {
  for (const Name& key : workload.authorization_policies) {
    if (++uses_[key] == 1) Refresh(key);
  }
}

void NamedPolicies::Remove(const Workload& workload) {
  for (const Name& key : workload.authorization_policies) {
    if (--uses_[key] > 0) continue;
    uses_.erase(key);
    Refresh(key);
  }
}

void NamedPolicies::Refresh(const Name& key) {
  const auto is_key = [&](const Name& held) { return held == key; };
  const bool missing = uses_.contains(key) && indexes_->FindPolicy(key) == nullptr;
  const bool listed = indexes_->missing_policies.Find(Hash(key), is_key) != nullptr;
  if (missing && !listed) indexes_->missing_policies.Insert(Hash(key), key);
  if (listed && !missing) indexes_->missing_policies.Erase(Hash(key), is_key);
}

}  // namespace culvert::mesh
