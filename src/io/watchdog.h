// Ends the process when a thread's loop is stuck, because nothing outside would notice.
#pragma once

#include <atomic>
#include <chrono>
#include <csignal>
#include <ctime>
#include <optional>

#include "base/pinned.h"
#include "base/time.h"

namespace culvert::io {

inline constexpr Duration kLongestTurn = std::chrono::seconds(30);

// Watches the thread that makes it, with a timer that signals that very thread. So the abort, and
// with it the backtrace, comes from where it is stuck. The timer stops while the loop is idle.
class Watchdog : Pinned {
 public:
  // Spans the work of one turn. It does nothing on a thread that has no watchdog.
  class Turn : Pinned {
   public:
    Turn();
    ~Turn();
  };

  // Logs a warning, and watches nothing, if the kernel refuses it a timer.
  explicit Watchdog(Duration timeout = kLongestTurn);
  ~Watchdog();

 private:
  static void OnSignal(int number);
  void OnTick();
  void Arm();

  Duration tick_;
  std::optional<timer_t> timer_;
  // Only the signal handler shares these.
  std::atomic<bool> in_turn_ = false;
  std::atomic<bool> armed_ = false;
  std::atomic<int> ticks_in_turn_ = 0;
};

}  // namespace culvert::io
