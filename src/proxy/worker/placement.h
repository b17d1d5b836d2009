// Choosing the worker for a socket that has just been accepted.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/time.h"
#include "proxy/shared/affinity.h"

namespace culvert::proxy {

// This is what other threads may see of a worker. It has a cache line to itself.
struct alignas(64) Load {
  std::atomic<std::uint32_t> flows = 0;  // It includes sockets on their way to the worker.
  std::function<Duration()> cpu_time;    // It reads the thread's clock, and never changes.
  std::atomic<std::uint64_t> yields = 0;
  std::atomic<std::uint64_t> long_turns = 0;
};

// Each worker has one. Keeping a socket is cheapest: a move costs a wake-up, and often a tunnel.
class Placement {
 public:
  // A worker passes a connection on once it holds this many more flows than another.
  static constexpr std::uint32_t kConnectionSlack = 4;
  // Tunnels arrive before the streams that make them heavy, so they are spread at once.
  static constexpr std::uint32_t kTunnelSlack = 1;

  Placement(std::span<const Load> loads, std::size_t own_index)
      : loads_(loads), own_index_(own_index), samples_(loads.size()) {}

  // Returns the worker with the fewest flows among those that are not busy, or this one if it is
  // within `slack` of that.
  [[nodiscard]] std::size_t Choose(std::uint32_t slack, Instant now);
  // Returns the worker that has the pair's tunnels, unless the pair is a load for it: it has many
  // connections, or has some and that worker is busy, or that worker has no time left at all.
  [[nodiscard]] std::size_t ChooseForPair(const Affinity::Use& pair, Instant now);

 private:
  struct Sample {
    Duration cpu_time{};
    bool busy = false;
    bool saturated = false;
  };

  void Resample(Instant now);

  std::span<const Load> loads_;
  std::size_t own_index_;
  std::vector<Sample> samples_;
  Instant sampled_at_;
};

}  // namespace culvert::proxy
