// The interface of a private connection between two proxies, which carries bytes and descriptors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/shared_bytes.h"
#include "base/time.h"
#include "base/unique_fd.h"

namespace culvert::handover {

inline constexpr std::size_t kMaxMessageBytes = 1024 * kMiB;

// Queued data is not copied into a message, which refers to it where it lies.
struct EncodedMessage {
  SharedBytes bytes;
  std::vector<UniqueFd> descriptors;
};

// Space for a part of a message. That can hold keys, so it is wiped when its last holder goes.
class MessageBuffer {
 public:
  explicit MessageBuffer(std::size_t size);

  [[nodiscard]] MutableBytes space() const { return *bytes_; }
  [[nodiscard]] SharedBytes::Run First(std::size_t size) const {
    return {bytes_, space().first(size)};
  }

 private:
  std::shared_ptr<std::vector<std::uint8_t>> bytes_;
};

// Its calls block.
class Transport {
 public:
  virtual ~Transport() = default;

  // A small message is delivered whole or not at all, and the result says which.
  [[nodiscard]] virtual Result<> Send(const EncodedMessage& message) const = 0;
  // Fails with ECONNRESET if the peer has gone, and with ETIMEDOUT.
  [[nodiscard]] virtual Result<EncodedMessage> Receive(std::optional<Duration> timeout) const = 0;
  // Makes the peer's later sends fail. What it sent before is still received. Any thread may call.
  virtual void StopReceiving() const = 0;
  // Prepares the process to receive the descriptors of that many connections.
  virtual void ReserveDescriptors(std::size_t connections) const = 0;
  // Returns how long the peer has to reply. Offered connections stay frozen for no longer.
  [[nodiscard]] virtual Duration reply_timeout() const = 0;

 protected:
  Transport() = default;
  Transport(const Transport&) = default;
  Transport(Transport&&) = default;
  Transport& operator=(const Transport&) = default;
  Transport& operator=(Transport&&) = default;
};

}  // namespace culvert::handover
