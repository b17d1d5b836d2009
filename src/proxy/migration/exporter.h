// Exports one worker's connections a batch at a time, while the rest keep flowing.
#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "base/pinned.h"
#include "base/time.h"
#include "io/loop.h"
#include "proxy/migration/pending_export.h"
#include "proxy/pod/served_pod.h"
#include "proxy/shared/connection_group.h"

namespace culvert::proxy {

struct PassCounts {
  std::size_t connections = 0;  // All, whether or not they can move.
  std::size_t candidates = 0;   // Roots that this pass will try.
  std::size_t in_setup = 0;     // Listeners, and whatever is still being set up.
};

// A pass is BeginPass(), AddPod() for each pod, then Collect() and Conclude() until nothing is
// left. A group that did not quiesce in time is left for another pass.
class Exporter : Pinned {
 public:
  using Collected = std::move_only_function<void(std::vector<ConnectionGroup>)>;
  struct Release {
    std::vector<bool> groups;
    std::size_t connections = 0;
    Duration paused{};
  };

  explicit Exporter(io::Loop& loop) : loop_(loop), poll_(loop, [this] { Poll(); }) {}

  void BeginPass() { queued_.clear(); }
  // Counts what the pod holds, and queues it if it `may_move`.
  void AddPod(ServedPod& pod, bool may_move, PassCounts& counts);
  // Freezes the next batch. The lightest go first, so that one that cannot move holds up few.
  void Collect(Collected done);
  // Releases each group that the successor accepted and that has not changed since its export, if
  // `release` succeeds. That must tell the successor all or nothing. The other groups carry on
  // here. `objections` has an entry for each group, which is empty if the successor accepted it.
  void Conclude(const std::vector<std::string>& objections,
                const std::function<bool(const Release&)>& release);
  // Lets everything carry on, and forgets what was declined.
  void Reset();

 private:
  using PendingExports = std::list<PendingExport>;

  void BeginBatch();
  void Poll();
  void Deliver(const std::vector<PendingExports::iterator>& quiesced);
  void Decline(PendingExports::iterator pending);

  io::Loop& loop_;
  io::Timer poll_;
  std::map<std::size_t, PendingExports> queued_;  // By weight.
  PendingExports batch_;
  // These are kept so that their roots stay tracked, and so are not queued again.
  PendingExports declined_;
  Collected done_;
  Instant paused_at_;
  Duration turn_time_{};  // The mean of the loop during the last batch.
  unsigned polls_ = 0;
};

}  // namespace culvert::proxy
