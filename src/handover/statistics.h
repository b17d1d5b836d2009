// What handovers have done to connections, as metrics.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>

#include "base/pinned.h"
#include "base/time.h"
#include "telemetry/registry.h"

namespace culvert::handover {

struct Counts {
  std::size_t moved = 0;
  std::size_t declined = 0;  // They stayed with the predecessor.
  std::size_t lost = 0;      // They were with a process that died.

  Counts& operator+=(const Counts& more) {
    moved += more.moved;
    declined += more.declined;
    lost += more.lost;
    return *this;
  }
};

// Any thread may update it. The registry must outlive it.
class Statistics : Pinned {
 public:
  enum class Direction : std::uint8_t { kIn, kOut };

  explicit Statistics(telemetry::Registry& registry);

  void Count(Direction direction, const Counts& change);
  // Records that each of `connections` was paused for `pause` on its way to this process.
  void NotePause(Duration pause, std::size_t connections);

 private:
  telemetry::Counters& connections_;
  prometheus::Histogram& pauses_;
  std::mutex longest_pause_mutex_;
  prometheus::Gauge& longest_pause_;
};

}  // namespace culvert::handover
