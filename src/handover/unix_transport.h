// The transport between two processes: a Unix socket.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "handover/transport.h"

namespace culvert::handover {

// A message is one or more packets. Each has a flag byte, which is 1 if more follow, and then data.
class UnixTransport final : public Transport {
 public:
  static constexpr std::size_t kMaxPacketBytes = 64 * kKiB;  // The flag is not counted.

  // Takes a connected SOCK_SEQPACKET socket. Fails unless the peer runs as the same user.
  [[nodiscard]] static Result<UnixTransport> Open(UniqueFd socket, Duration reply_timeout);

  // The reply timeout applies to each packet.
  [[nodiscard]] Result<> Send(const EncodedMessage& message) const override;
  [[nodiscard]] Result<EncodedMessage> Receive(std::optional<Duration> timeout) const override;
  void StopReceiving() const override;
  void ReserveDescriptors(std::size_t connections) const override;
  [[nodiscard]] Duration reply_timeout() const override { return reply_timeout_; }

 private:
  UnixTransport(UniqueFd socket, Duration reply_timeout)
      : socket_(std::move(socket)), reply_timeout_(reply_timeout) {}

  [[nodiscard]] Result<> Await(std::int16_t events, std::optional<Duration> timeout) const;
  // Returns whether more packets follow.
  [[nodiscard]] Result<bool> ReceivePacket(EncodedMessage& into) const;

  UniqueFd socket_;
  Duration reply_timeout_;
};

}  // namespace culvert::handover
