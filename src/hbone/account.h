// The account that a tunnel is charged to. It is told what the tunnel holds, and which limits the
// peer exceeds.
#pragma once

#include <cstddef>
#include <cstdint>

namespace culvert::hbone {

enum class Limit : std::uint8_t {
  kSetupTime,
  kStreams,
  kHeaderBytes,
  kResets,
  kPings,
  kSettings,
  kContinuations,
  kEmptyFrames,
  kUnreadReplies,
  kKeyUpdates,
};

// This base class counts nothing and allows everything. No call may use a tunnel or a stream.
class Account {
 public:
  [[nodiscard]] static Account& None() {
    static Account none;
    return none;
  }

  virtual void OnLimit(Limit /*limit*/) {}
  // Reports a change in the bytes that one tunnel's queues hold.
  virtual void OnQueued(std::size_t /*before*/, std::size_t /*after*/) {}
  // Reports a change in what its streams' windows have taken from the worker's budget for growth.
  virtual void OnWindowGrowth(std::size_t /*before*/, std::size_t /*after*/) {}
  [[nodiscard]] virtual std::size_t window_growth() const { return 0; }
  // Tells whether windows should stop growing.
  [[nodiscard]] virtual bool slowed() const { return false; }

 protected:
  Account() = default;
  virtual ~Account() = default;
};

}  // namespace culvert::hbone
