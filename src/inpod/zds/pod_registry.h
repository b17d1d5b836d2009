// The pods that the node agent has handed over, kept in step with it across reconnects.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/pinned.h"
#include "inpod/pod.h"
#include "inpod/zds/message.h"

namespace culvert::inpod {

// A host serves the pods that the registry starts.
class PodHost : Pinned {
 public:
  using Done = std::move_only_function<void()>;

  virtual ~PodHost() = default;

  // On success the pod's listeners are bound.
  [[nodiscard]] virtual Result<> Start(const PodPtr& pod) = 0;
  // Calls `done` later, on the caller's thread, when the pod's sockets are closed.
  virtual void Stop(const std::string& uid, Done done) = 0;
};

// Only the control thread uses the registry. It must outlive every Stop() that it has called on
// `host`.
class PodRegistry : Pinned {
 public:
  struct Entry {
    PodPtr pod;
    std::optional<std::string> failure;  // It is set while the pod awaits a retry.
    bool listed = true;                  // The agent's current snapshot lists the pod.
    bool deleted = false;                // A snapshot deleted the pod and has not listed it since.
  };

  struct Stats {
    std::size_t active = 0;
    std::size_t pending = 0;
    std::uint64_t started = 0;
    std::uint64_t stopped = 0;
  };

  PodRegistry(PodHost& host, std::uint32_t mark) : host_(host), mark_(mark) {}

  // Call this when a connection starts. Pods keep running until its snapshot leaves them out.
  void BeginSnapshot();
  // An entry of the snapshot was unreadable, so a pod's absence from it proves nothing.
  void DistrustSnapshot() { snapshot_trusted_ = false; }
  [[nodiscard]] bool in_snapshot() const { return in_snapshot_; }

  // A failure is the nack, and leaves every other pod as it was.
  [[nodiscard]] Result<> Apply(ZdsRequest request);
  // Adds a pod of the predecessor's, as if the agent had added it. The agent's word takes
  // precedence, so a known uid changes nothing. Returns whether the pod was new.
  bool Inherit(PodInfo info, UniqueFd netns);
  void RetryPending();
  // Calls `done`, perhaps at once, when no pod is still stopping. Replaces an earlier `done`.
  void WhenSettled(PodHost::Done done);

  // The key is the pod's uid.
  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }
  [[nodiscard]] Stats stats() const;

 private:
  [[nodiscard]] Result<> Add(PodInfo info, UniqueFd netns);
  [[nodiscard]] Result<> Start(Entry& entry);
  void MarkListed(const std::string& uid);
  void Remove(const std::string& uid);
  void EndSnapshot();

  PodHost& host_;
  std::uint32_t mark_;
  std::map<std::string, Entry> entries_;
  bool in_snapshot_ = true;
  bool snapshot_trusted_ = true;
  std::uint64_t started_ = 0;
  std::uint64_t stopped_ = 0;
  std::size_t stopping_ = 0;
  PodHost::Done on_settled_;
};

}  // namespace culvert::inpod
