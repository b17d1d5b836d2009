// Waits between retries.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/random.h"
#include "base/time.h"

namespace culvert::control {

// A uniform choice from `low_percent` to `high_percent` of `whole`.
[[nodiscard]] inline Duration RandomShare(Duration whole, unsigned low_percent,
                                          unsigned high_percent, Random& random) {
  constexpr std::uint64_t kStepsPerPercent = 100;
  const std::uint64_t steps = (low_percent * kStepsPerPercent) +
                              random.Below(((high_percent - low_percent) * kStepsPerPercent) + 1);
  // Dividing first keeps a span of centuries from overflowing.
  return whole / static_cast<Duration::rep>(100 * kStepsPerPercent) *
         static_cast<Duration::rep>(steps);
}

// Doubles up to a cap. Each wait is off by up to 20%, so that nodes do not retry in step.
class Backoff {
 public:
  Backoff(Duration first, Duration cap) : first_(first), cap_(cap), next_(first) {}

  [[nodiscard]] Duration Next(Random& random) {
    const Duration wait = RandomShare(next_, 80, 120, random);
    next_ = std::min(next_ * 2, cap_);
    return wait;
  }
  void Reset() { next_ = first_; }

 private:
  Duration first_;
  Duration cap_;
  Duration next_;
};

}  // namespace culvert::control
