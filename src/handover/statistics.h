// What handovers have done to connections, as metrics.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "base/pinned.h"
#include "base/time.h"
#include "telemetry/registry.h"

namespace culvert::handover {

struct Tally {
  std::size_t moved = 0;
  std::size_t declined = 0;  // They stayed with the process that is leaving.
  std::size_t lost = 0;      // With a process that died.

  Tally& operator+=(const Tally& more) {
    moved += more.moved;
    declined += more.declined;
    lost += more.lost;
    return *this;
  }
};

// Safe from any thread.
class Statistics : Pinned {
 public:
  enum class Way : std::uint8_t { kIn, kOut };

  // It must outlive the registry's last scrape.
  void AddMetrics(telemetry::Registry& registry) const;

  void Count(Way way, const Tally& change);
  void NotePause(Duration pause, std::size_t connections);

 private:
  static constexpr std::array kPauseBoundsSeconds = {0.001, 0.0025, 0.005, 0.01, 0.025,
                                                     0.05,  0.1,    0.25,  1.0};

  [[nodiscard]] std::vector<telemetry::Sample> Connections() const;
  [[nodiscard]] telemetry::Sample Pauses() const;

  mutable std::mutex mutex_;
  std::array<Tally, 2> tallies_;  // By Way.
  std::array<std::uint64_t, kPauseBoundsSeconds.size() + 1> pause_counts_{};
  double pause_sum_seconds_ = 0;
  double longest_pause_seconds_ = 0;
};

}  // namespace culvert::handover
