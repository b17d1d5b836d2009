// Exponential backoff and jitter for retries.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/random.h"
#include "base/time.h"

namespace culvert {

// Returns a uniform choice from `low_percent` to `high_percent` of `whole`.
[[nodiscard]] inline Duration RandomShare(Duration whole, unsigned low_percent,
                                          unsigned high_percent, Random& random) {
  constexpr std::uint64_t kStepsPerPercent = 100;
  const std::uint64_t steps = (low_percent * kStepsPerPercent) +
                              random.Below(((high_percent - low_percent) * kStepsPerPercent) + 1);
  // Dividing first keeps a span of centuries from overflowing.
  return whole / static_cast<Duration::rep>(100 * kStepsPerPercent) *
         static_cast<Duration::rep>(steps);
}

// Yields delays that double up to a cap.
class Backoff {
 public:
  Backoff(Duration first, Duration cap) : first_(first), cap_(cap), next_(first) {}

  [[nodiscard]] Duration Next() { return std::exchange(next_, std::min(next_ * 2, cap_)); }
  // Varies the delay by up to 20%, so that nodes do not retry against one server in step.
  [[nodiscard]] Duration NextWithJitter(Random& random) {
    return RandomShare(Next(), 80, 120, random);
  }
  [[nodiscard]] bool at_cap() const { return next_ >= cap_; }
  void Reset() { next_ = first_; }

 private:
  Duration first_;
  Duration cap_;
  Duration next_;
};

}  // namespace culvert
