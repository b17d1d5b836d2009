#include "handover/unix_transport.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <iterator>
#include <limits>
#include <span>

#include "base/unix_socket.h"

namespace culvert::handover {

// The peer's process id is of no use: across containers it reads 0.
Result<UnixTransport> UnixTransport::Open(UniqueFd socket, Duration reply_timeout) {
  ucred peer{};
  socklen_t length = sizeof(peer);
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) < 0) {
    return FailErrno("SO_PEERCRED", errno);
  }
  if (peer.uid != ::geteuid()) {
    return Fail("the other process has uid {}, and ours is {}", peer.uid, ::geteuid());
  }
  return UnixTransport(std::move(socket), reply_timeout);
}

Result<> UnixTransport::Send(const EncodedMessage& message) const {
  std::size_t bytes_left = message.bytes.size();
  if (bytes_left > kMaxMessageBytes) return FailErrno("send", EMSGSIZE);
  const MessageBuffer buffer(std::min(bytes_left, kMaxPacketBytes));
  auto next_run = message.bytes.runs().begin();
  Bytes run;
  std::span<const UniqueFd> descriptors = message.descriptors;
  for (std::uint8_t more = 1; more != 0;) {
    const MutableBytes data = buffer.space().first(std::min(bytes_left, kMaxPacketBytes));
    for (MutableBytes space = data; !space.empty();) {
      if (run.empty()) run = next_run++->bytes;
      const std::size_t count = std::min(run.size(), space.size());
      std::ranges::copy(run.first(count), space.begin());
      run = run.subspan(count);
      space = space.subspan(count);
    }
    const auto attached = descriptors.first(std::min(descriptors.size(), kMaxPacketDescriptors));
    bytes_left -= data.size();
    descriptors = descriptors.subspan(attached.size());
    more = bytes_left == 0 && descriptors.empty() ? 0 : 1;

    std::array<iovec, 2> runs = {{{&more, 1}, {data.data(), data.size()}}};
    for (;;) {
      Result<> sent = SendUnixPacket(socket_.get(), runs, attached);
      if (sent) break;
      if (sent.error().code != EAGAIN && sent.error().code != EINTR) return sent;
      if (Result<> ready = Await(POLLOUT, reply_timeout_); !ready) return ready;
    }
  }
  return {};
}

Result<EncodedMessage> UnixTransport::Receive(std::optional<Duration> timeout) const {
  EncodedMessage message;
  for (bool more = true; more;) {
    if (message.bytes.runs().size() * kMaxPacketBytes > kMaxMessageBytes)
      return FailErrno("receive", EMSGSIZE);
    if (Result<> ready = Await(POLLIN, timeout); !ready) return std::unexpected(ready.error());
    const Result<bool> received = ReceivePacket(message);
    if (!received) return std::unexpected(received.error());
    more = *received;
  }
  return message;
}

Result<bool> UnixTransport::ReceivePacket(EncodedMessage& into) const {
  const MessageBuffer buffer(kMaxPacketBytes);
  std::uint8_t more = 0;
  std::array<iovec, 2> runs = {{{&more, 1}, {buffer.space().data(), kMaxPacketBytes}}};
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
  into.bytes.Append(buffer.First(packet->size - 1));
  return more != 0;
}

void UnixTransport::StopReceiving() const { ::shutdown(socket_.get(), SHUT_RD); }

// Each time that the kernel enlarges a threaded process's table of descriptors, it waits some
// milliseconds for every processor. This pays that cost before any connection is frozen.
void UnixTransport::ReserveDescriptors(std::size_t connections) const {
  constexpr std::size_t kSpare = 1024;
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) < 0) return;
  const std::size_t most = std::min<std::size_t>(limit.rlim_cur, std::numeric_limits<int>::max());
  const std::size_t wanted = std::min((2 * std::min(connections, most)) + kSpare, most - 1);
  const UniqueFd high(::fcntl(socket_.get(), F_DUPFD_CLOEXEC, static_cast<int>(wanted)));
}

Result<> UnixTransport::Await(std::int16_t events, std::optional<Duration> timeout) const {
  const int milliseconds =
      timeout ? static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(*timeout).count())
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
