#include "handover/link.h"

#include <openssl/crypto.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <iterator>
#include <span>

#include "base/unix_socket.h"

namespace culvert::handover {
namespace {

void Wipe(std::vector<std::uint8_t>& bytes) {
  if (!bytes.empty()) OPENSSL_cleanse(bytes.data(), bytes.size());
}

// A vector that grew by itself would leave a copy behind.
void Lengthen(std::vector<std::uint8_t>& bytes, std::size_t size) {
  if (size > bytes.capacity()) {
    std::vector<std::uint8_t> larger;
    larger.reserve(std::max(size, bytes.capacity() * 4));
    larger.assign(bytes.begin(), bytes.end());
    Wipe(bytes);
    bytes.swap(larger);
  }
  bytes.resize(size);
}

}  // namespace

Envelope::~Envelope() { Wipe(bytes); }

// The other's process id is of no use: across containers it reads 0.
Result<Link> Link::Open(UniqueFd socket, Duration answer_time) {
  ucred peer{};
  socklen_t length = sizeof(peer);
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) < 0) {
    return FailErrno("SO_PEERCRED", errno);
  }
  if (peer.uid != ::geteuid()) {
    return Fail("the other process has uid {}, and ours is {}", peer.uid, ::geteuid());
  }
  return Link(std::move(socket), answer_time);
}

Result<> Link::Send(const Envelope& envelope) const {
  if (envelope.bytes.size() > kMaxMessageBytes) return FailErrno("send", EMSGSIZE);
  Bytes bytes = envelope.bytes;
  std::span<const UniqueFd> descriptors = envelope.descriptors;
  for (std::uint8_t more = 1; more != 0;) {
    const Bytes data = bytes.first(std::min(bytes.size(), kMaxPacketBytes));
    const auto attached = descriptors.first(std::min(descriptors.size(), kMaxPacketDescriptors));
    bytes = bytes.subspan(data.size());
    descriptors = descriptors.subspan(attached.size());
    more = bytes.empty() && descriptors.empty() ? 0 : 1;

    // NOLINTNEXTLINE(*-const-cast): sendmsg only reads them.
    std::array<iovec, 2> runs = {
        {{&more, 1}, {const_cast<std::uint8_t*>(data.data()), data.size()}}};
    for (;;) {
      Result<> sent = SendUnixPacket(socket_.get(), runs, attached);
      if (sent) break;
      if (sent.error().code != EAGAIN && sent.error().code != EINTR) return sent;
      if (Result<> ready = Await(POLLOUT, answer_time_); !ready) return ready;
    }
  }
  return {};
}

Result<Envelope> Link::Receive(std::optional<Duration> patience) const {
  Envelope envelope;
  for (bool more = true; more;) {
    if (envelope.bytes.size() > kMaxMessageBytes) return FailErrno("receive", EMSGSIZE);
    if (Result<> ready = Await(POLLIN, patience); !ready) return std::unexpected(ready.error());
    const Result<bool> received = ReceivePacket(envelope);
    if (!received) return std::unexpected(received.error());
    more = *received;
  }
  return envelope;
}

Result<bool> Link::ReceivePacket(Envelope& into) const {
  const std::size_t before = into.bytes.size();
  Lengthen(into.bytes, before + kMaxPacketBytes);
  std::uint8_t more = 0;
  std::array<iovec, 2> runs = {{{&more, 1}, {&into.bytes[before], kMaxPacketBytes}}};
  Result<ReceivedPacket> packet = ReceiveUnixPacket(socket_.get(), runs, kMaxPacketDescriptors);
  // If the peer closed with packets unread, the kernel reports that once, ahead of the packets that
  // the peer had sent.
  if (!packet && packet.error().code == ECONNRESET) {
    packet = ReceiveUnixPacket(socket_.get(), runs, kMaxPacketDescriptors);
  }
  if (!packet) return std::unexpected(packet.error());
  std::ranges::move(packet->descriptors, std::back_inserter(into.descriptors));
  if (packet->size == 0) return std::unexpected(Error{"the other process has gone", ECONNRESET});
  if (packet->descriptors_truncated) return FailErrno("receive descriptors", EMFILE);
  if (packet->data_truncated) return FailErrno("receive", EMSGSIZE);
  into.bytes.resize(before + packet->size - 1);
  return more != 0;
}

void Link::StopReceiving() const { ::shutdown(socket_.get(), SHUT_RD); }

Result<> Link::Await(std::int16_t events, std::optional<Duration> patience) const {
  const int milliseconds =
      patience ? static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(*patience).count())
               : -1;
  pollfd wanted{.fd = socket_.get(), .events = events};
  for (;;) {
    const int ready = ::poll(&wanted, 1, milliseconds);
    if (ready > 0) return {};
    if (ready == 0) return std::unexpected(Error{"the other process does not answer", ETIMEDOUT});
    if (errno != EINTR) return FailErrno("poll", errno);
  }
}

}  // namespace culvert::handover
