// A token bucket for frames that cost work and carry nothing.
#pragma once

#include <algorithm>
#include <chrono>

#include "base/time.h"

namespace culvert::hbone {

template <int Burst, int PerSecond>
class RateLimit {
 public:
  // Takes a token, if there is one.
  [[nodiscard]] bool Take(Instant now) {
    const Instant full_at = std::max(full_at_, now) + kRefillTime;
    if (full_at - now > Burst * kRefillTime) return false;
    full_at_ = full_at;
    return true;
  }

 private:
  static constexpr Duration kRefillTime = Duration(std::chrono::seconds(1)) / PerSecond;

  Instant full_at_;
};

}  // namespace culvert::hbone
