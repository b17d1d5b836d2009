// A private connection to another culvert process, which carries bytes and descriptors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/time.h"
#include "base/unique_fd.h"

namespace culvert::handover {

// One message. Its bytes can hold keys, and are wiped when it goes.
struct Envelope {
  Envelope() = default;
  Envelope(const Envelope&) = delete;
  Envelope(Envelope&&) = default;
  Envelope& operator=(const Envelope&) = delete;
  Envelope& operator=(Envelope&&) = delete;
  ~Envelope();

  std::vector<std::uint8_t> bytes;
  std::vector<UniqueFd> descriptors;
};

// Its calls block. A message is one or more packets, each a flag byte (1 if more follow) and data.
class Link {
 public:
  static constexpr std::size_t kMaxPacketBytes = 64 * kKiB;  // Without the flag.
  static constexpr std::size_t kMaxMessageBytes = 1024 * kMiB;

  // Takes a connected SOCK_SEQPACKET socket. Fails unless the other end is our own user's.
  [[nodiscard]] static Result<Link> Open(UniqueFd socket, Duration answer_time);

  // A message of one packet is delivered whole or not at all, and the result says which.
  // It waits the answer time for each packet.
  [[nodiscard]] Result<> Send(const Envelope& envelope) const;
  // Fails with ECONNRESET if the other end has gone, and with ETIMEDOUT.
  [[nodiscard]] Result<Envelope> Receive(std::optional<Duration> patience) const;
  // From any thread. What was sent before is still received, and later sends fail.
  void StopReceiving() const;
  [[nodiscard]] int fd() const { return socket_.get(); }
  // Connections that were offered stay frozen for no longer.
  [[nodiscard]] Duration answer_time() const { return answer_time_; }

 private:
  Link(UniqueFd socket, Duration answer_time)
      : socket_(std::move(socket)), answer_time_(answer_time) {}

  [[nodiscard]] Result<> Await(std::int16_t events, std::optional<Duration> patience) const;
  // Whether more follow.
  [[nodiscard]] Result<bool> ReceivePacket(Envelope& into) const;

  UniqueFd socket_;
  Duration answer_time_;
};

}  // namespace culvert::handover
