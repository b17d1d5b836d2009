// The one writer of mesh state.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/pinned.h"
#include "base/spiffe_id.h"
#include "mesh/model.h"
#include "mesh/policy.h"
#include "mesh/snapshot.h"

namespace culvert::mesh {

class LocalIdentities;
class NamedPolicies;

// What one Publish() changed.
struct Update {
  std::shared_ptr<const Snapshot> snapshot;
  // These identities have just got their first workload on this node that speaks HBONE or has a
  // native tunnel. The list is empty if the Store has no node name.
  std::vector<SpiffeId> identities_to_prefetch;
  // These identities have lost their last workload on this node.
  std::vector<SpiffeId> identities_to_forget;
};

// Only the control thread uses the Store. Changes stay invisible until Publish() shows them all at
// once. Each costs what it changes, not the size of the mesh, and writing an identical record
// changes nothing. Records may come in any order.
class Store : Pinned {
 public:
  using Listener = std::function<void(const Update&)>;

  // Workloads on `node_name` are local. If it is empty, all are.
  explicit Store(std::string_view node_name = {});
  ~Store();

  // Listeners run inside Publish(), in the order they were added, and must not change the Store.
  void Subscribe(Listener listener);

  // Each replaces the record with the same key.
  void Upsert(Workload workload);
  void Upsert(Service service);
  void Upsert(Policy policy);

  // Each returns whether there was such a record.
  bool RemoveWorkload(std::string_view uid);
  bool RemoveService(std::string_view key);  // "namespace/hostname"
  bool RemovePolicy(std::string_view key);   // "namespace/name"

  // Makes a new snapshot and tells the listeners, unless nothing has changed. Returns the latest.
  // Also calls FreeRetired().
  std::shared_ptr<const Snapshot> Publish();
  // Frees earlier snapshots that readers have let go of, so that no worker pays for that.
  void FreeRetired();

  // Defers publishing during a change that takes several turns of the control thread. While the
  // result lives, Publish() shows nothing new, so another source cannot expose half of the change.
  // Release the result, then publish.
  [[nodiscard]] std::shared_ptr<const void> DeferPublishing();

  // Returns the last snapshot published, which is an empty mesh at first.
  [[nodiscard]] const std::shared_ptr<const Snapshot>& snapshot() const { return published_; }

 private:
  [[nodiscard]] bool IsLocal(const Workload& workload) const;
  void AddToIndexes(std::shared_ptr<const Workload> record);
  void RemoveFromIndexes(const Workload& workload);
  void AddToIndexes(std::shared_ptr<const Service> record);
  void RemoveFromIndexes(const Service& service);

  Name node_name_;
  std::unique_ptr<Indexes> draft_;
  std::unique_ptr<LocalIdentities> identities_;
  std::unique_ptr<NamedPolicies> named_policies_;
  std::uint64_t last_revision_ = 0;
  std::uint64_t published_revision_ = 0;
  std::shared_ptr<const Snapshot> published_;
  std::vector<std::shared_ptr<const Snapshot>> retired_;
  std::weak_ptr<const void> hold_;
  std::vector<Listener> listeners_;
};

}  // namespace culvert::mesh
