// What a tunnel has learnt of the path to its peer. Its streams size their windows by it.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "base/time.h"

namespace culvert::hbone {

class Path {
 public:
  // The kernel measured `least`. The peer took `answer_time` to acknowledge our SETTINGS, which
  // also counts the way beyond a gateway.
  void SetDelay(Duration least, Duration answer_time) {
    least_round_trip_ = least;
    answer_time_ = answer_time;
  }
  // Notes that a stream has grown its window to `size`.
  void NoteGrowth(std::uint32_t size);

  // Tells whether a stream that took `round` for half of its window was held back by that window.
  // `recent_round_trip` is the kernel's present figure.
  [[nodiscard]] bool WindowHeldBack(Duration round, Duration recent_round_trip) const;
  // Returns the window that a new stream is likely to need.
  [[nodiscard]] std::size_t NeededWindow() const;

  // The answer time of a tunnel that was imported is unknown, and is taken to be this.
  static constexpr Duration kAssumedAnswerTime = std::chrono::milliseconds(125);

 private:
  Duration least_round_trip_{};
  Duration answer_time_{};
  std::uint32_t largest_window_ = 0;
};

}  // namespace culvert::hbone
