// The timed part of a client's run, and its report.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "base/time.h"
#include "bench/load/modes.h"

namespace culvert::load {

[[nodiscard]] inline Instant Now() { return std::chrono::steady_clock::now(); }

// When stepped, it pauses at both ends of the timed part. The driver reads the proxies' CPU clocks
// in those pauses, so setting up and tearing down are not charged to the work.
class Stopwatch {
 public:
  explicit Stopwatch(const Options& options);

  [[nodiscard]] bool expired(Instant now) const { return now >= start_ + duration_; }
  // `work` counts bytes or trips.
  void Report(std::uint64_t work, std::vector<Duration> latencies = {}) const;

 private:
  bool stepped_;
  Duration duration_;
  Instant start_;
};

}  // namespace culvert::load
