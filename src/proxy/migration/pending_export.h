// One attempt to freeze a group of live connections, export it, and give it up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/pinned.h"
#include "io/movable.h"
#include "io/tracker.h"
#include "proxy/shared/connection_group.h"

namespace culvert::proxy {

// The group is a root with all that the root carries, and any member may end at any time.
// Destroying this object thaws whatever it has frozen.
class PendingExport : Pinned {
 public:
  enum class Step : std::uint8_t { kFrozen, kQuiesced, kNotNow, kNever };

  // `root` must not be tracked, and `pod_uid` must live as long as it does.
  PendingExport(const std::string& pod_uid, io::Movable& root) : pod_uid_(pod_uid), root_(&root) {}
  ~PendingExport() { Thaw(); }

  // Estimates how long the move takes, in units of one idle connection.
  [[nodiscard]] std::size_t Weight() const;
  [[nodiscard]] std::size_t CountConnections() const { return MeasureLoad(Find()).connections; }

  // Freezes the group. Call it in successive turns of the loop, while it returns kFrozen.
  [[nodiscard]] Step Advance();
  // Call it only in the turn in which Advance() returned kQuiesced.
  [[nodiscard]] Result<ConnectionGroup> Export();
  // Tells whether what was exported still describes every member.
  [[nodiscard]] bool Unchanged() const;
  // Ends every member and leaves its sockets alone. Call it only in a turn in which Unchanged().
  void Depart();
  // Thaws the group, which stays in this process and should take on no new work.
  void Decline();

 private:
  struct Members {
    std::vector<io::Movable*> all;  // Each comes after the one that carries it.
    bool complete = true;           // No stream is still being set up, or ending.
  };

  [[nodiscard]] Members Find() const;
  [[nodiscard]] static io::Movable::Load MeasureLoad(const Members& members);
  [[nodiscard]] static bool Quiesced(const Members& members);
  void Thaw();

  const std::string& pod_uid_;
  io::Tracker<io::Movable> root_;
  // The other frozen members. One that leaves its tunnel meanwhile must be thawed too.
  std::list<io::Tracker<io::Movable>> frozen_;
  std::size_t exported_members_ = 0;
  bool root_frozen_ = false;
};

}  // namespace culvert::proxy
