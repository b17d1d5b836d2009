// Whoever pays for a tunnel: it hears what the tunnel holds, and which limits the peer oversteps.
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

// This base keeps no books and allows everything. No call may use a tunnel or a stream.
class Account {
 public:
  [[nodiscard]] static Account& None() {
    static Account none;
    return none;
  }

  virtual void OnLimit(Limit /*limit*/) {}
  // The memory that one tunnel's queues hold has changed, in bytes.
  virtual void OnQueued(std::size_t /*before*/, std::size_t /*after*/) {}
  // What the windows of its streams have taken from the worker's budget for growth.
  virtual void OnWindowGrowth(std::size_t /*before*/, std::size_t /*after*/) {}
  [[nodiscard]] virtual std::size_t window_growth() const { return 0; }
  // Whether windows should stay as they are.
  [[nodiscard]] virtual bool slowed() const { return false; }

 protected:
  Account() = default;
  virtual ~Account() = default;
};

}  // namespace culvert::hbone
