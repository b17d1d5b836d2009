// What all parts of one run share.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "base/pinned.h"
#include "base/random.h"
#include "tests/simulation/scheduler.h"
#include "tests/support/sim_network.h"

namespace culvert::simulation {

// This counts how often each case of interest has occurred, by its name.
using Coverage = std::map<std::string, std::uint64_t>;

// Only one may exist at a time. While it does, close() also works on simulated descriptors.
struct Environment : Pinned {
  explicit Environment(std::uint64_t seed);
  ~Environment();

  [[nodiscard]] bool OneIn(std::uint64_t count) { return random.Below(count) == 0; }
  // Returns a size for a buffer or a window: `scale` times a power of two below 2^`doublings`.
  [[nodiscard]] std::size_t Size(unsigned doublings) { return scale << random.Below(doublings); }
  void Count(const std::string& event, std::uint64_t times = 1) {
    if (times > 0) coverage[event] += times;
  }

  Random random;
  // Buffers, windows and payloads are in proportion to this, so each run takes similarly many
  // steps.
  std::size_t scale = std::size_t{512} << random.Below(7);
  Duration pool_idle_timeout = std::chrono::milliseconds(200 << random.Below(5));
  test::SimNetwork network;
  Scheduler scheduler{network, random()};
  Coverage coverage;
  test::ProcessId last_process = test::kNoProcess;
};

}  // namespace culvert::simulation
