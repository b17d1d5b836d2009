// What goes into and comes out of a TLS session.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.h"

namespace culvert::tls {

// The most plaintext that one record carries (RFC 8446, section 5.1).
inline constexpr std::size_t kMaxPlaintextBytes = 16 * kKiB;
// The most that Output::Reserve is asked for: a full record, with its header, type and tag.
inline constexpr std::size_t kMaxReserveBytes = 5 + kMaxPlaintextBytes + 1 + 16;

// Where ciphertext goes. Neither call may re-enter the session.
class Output {
 public:
  // At least `min_bytes` of contiguous space, valid until the next Reserve or Commit.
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
    kHandshakeDone,  // Once. The peer is verified, and Write may be called from now on.
    kPlaintext,      // One record's worth, never empty.
    kClosed,         // The peer sent close_notify. Every later Read says so again.
  };

  Kind kind = Kind::kNeedInput;
  // How many the peer sent on the way to this event. Their rate is the caller's to limit.
  std::uint8_t key_updates = 0;
  Bytes plaintext;  // Valid until the next Read, and no longer than the input's memory.
};

}  // namespace culvert::tls
