// Gives one worker's connections away, a batch at a time, while the rest keep flowing.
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
#include "proxy/connection/connection_group.h"
#include "proxy/migration/pending_export.h"

namespace culvert::proxy {

struct Census {
  std::size_t connections = 0;  // All, whether or not they can move.
  std::size_t candidates = 0;   // Roots that this pass will try.
  std::size_t unsettled = 0;    // Listeners, and whatever is still being set up.
};

// A pass is BeginPass(), Enlist() for each pod, then Collect() and Conclude() until nothing is
// left. What was not at rest in time is left for another pass.
class Exporter : Pinned {
 public:
  using Collected = std::move_only_function<void(std::vector<ConnectionGroup>)>;
  struct Release {
    std::vector<bool> parcels;
    std::size_t connections = 0;
    Duration paused{};
  };

  explicit Exporter(io::Loop& loop) : loop_(loop), poll_(loop, [this] { Poll(); }) {}

  void BeginPass() { queued_.clear(); }
  // Counts what the pod holds, and queues it if it `may_move`.
  void Enlist(ServedPod& pod, bool may_move, Census& census);
  // Freezes the next batch. The lightest go first, so that one that cannot travel holds up few.
  void Collect(Collected done);
  // `objections` has an entry for each parcel. Those with none that are unchanged are given up, if
  // `release` succeeds: it must tell the other process all or nothing. The rest carry on here.
  void Conclude(const std::vector<std::string>& objections,
                const std::function<bool(const Release&)>& release);
  // Lets everything carry on, and forgets what was declined.
  void Reset();

 private:
  using PendingExports = std::list<PendingExport>;

  void BeginBatch();
  void Poll();
  void Deliver(const std::vector<PendingExports::iterator>& still);
  void Decline(PendingExports::iterator move);

  io::Loop& loop_;
  io::Timer poll_;
  std::map<std::size_t, PendingExports> queued_;  // By weight.
  PendingExports batch_;
  PendingExports
      declined_;  // Kept so that their roots stay tracked, and so are not enlisted again.
  Collected done_;
  Instant paused_at_;
  Duration turn_time_{};  // Of the loop, during the last batch.
  unsigned polls_ = 0;
};

}  // namespace culvert::proxy
