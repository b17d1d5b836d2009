// The output and the events of a TLS session.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.h"

namespace culvert::tls {

// One record carries at most this much plaintext (RFC 8446, section 5.1).
inline constexpr std::size_t kMaxPlaintextBytes = 16 * kKiB;
// Output::Reserve() is never asked for more than a full record, with its header, type and tag.
inline constexpr std::size_t kMaxReserveBytes = 5 + kMaxPlaintextBytes + 1 + 16;

// An Output receives a session's ciphertext. Neither call may re-enter the session.
class Output {
 public:
  // Returns at least `min_bytes` of contiguous space, valid until the next Reserve or Commit.
  virtual MutableBytes Reserve(std::size_t min_bytes) = 0;
  // The first `bytes` of the reserved space are ready to send.
  virtual void Commit(std::size_t bytes) = 0;

 protected:
  Output() = default;
  Output(const Output&) = default;
  Output(Output&&) = default;
  Output& operator=(const Output&) = default;
  Output& operator=(Output&&) = default;
  ~Output() = default;
};

struct Event {
  enum class Kind : std::uint8_t {
    kNeedInput,      // All of the input is consumed.
    kHandshakeDone,  // This comes once. The peer is verified, and Write() is now allowed.
    kPlaintext,      // The event holds one record's plaintext, which is never empty.
    kClosed,         // The peer sent close_notify. Every later Read says so again.
  };

  Kind kind = Kind::kNeedInput;
  // The peer sent this many KeyUpdates since the last event. The caller must limit their rate.
  std::uint8_t key_updates = 0;
  Bytes plaintext;  // It is valid until the next Read, and no longer than the input's memory.
};

}  // namespace culvert::tls
