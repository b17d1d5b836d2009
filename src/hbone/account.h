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
  // Returns the memory that is still free. No window is more than a share of it.
  [[nodiscard]] virtual std::size_t free_bytes() const { return SIZE_MAX; }
  // Tells whether memory is so short that windows should shrink.
  [[nodiscard]] virtual bool slowed() const { return false; }

 protected:
  Account() = default;
  virtual ~Account() = default;
};

}  // namespace culvert::hbone
