// A token bucket for frames that cost work and carry nothing.
#pragma once

#include <algorithm>
#include <chrono>

#include "base/time.h"

namespace culvert::hbone {

struct Rate {
  int burst = 0;
  int per_second = 1;  // Positive.
};

class TokenBucket {
 public:
  // Takes a token, if there is one. The rate must be the same in every call.
  [[nodiscard]] bool Take(Rate rate, Instant now) {
    const Duration refill_time = Duration(std::chrono::seconds(1)) / rate.per_second;
    const Instant full_at = std::max(full_at_, now) + refill_time;
    if (full_at - now > rate.burst * refill_time) return false;
    full_at_ = full_at;
    return true;
  }

 private:
  Instant full_at_;
};

}  // namespace culvert::hbone
