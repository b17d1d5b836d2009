#include "handover/link.h"

#include <openssl/crypto.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <span>

namespace culvert::handover {
namespace {

struct alignas(cmsghdr) Ancillary {
  std::array<std::uint8_t, CMSG_SPACE(Link::kMaxPacketDescriptors * sizeof(int))> bytes{};
};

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

void AttachDescriptors(msghdr& message, Ancillary& space, std::span<const UniqueFd> descriptors) {
  if (descriptors.empty()) return;
  std::vector<int> numbers;
  for (const UniqueFd& fd : descriptors) numbers.push_back(fd.get());
  const std::size_t size = numbers.size() * sizeof(int);
  message.msg_control = space.bytes.data();
  message.msg_controllen = CMSG_SPACE(size);
  const cmsghdr header{
      .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(space.bytes.data(), &header, sizeof(header));
  std::memcpy(&space.bytes[CMSG_LEN(0)], numbers.data(), size);
}

void TakeDescriptors(msghdr& message, std::vector<UniqueFd>& into) {
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
       header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
    std::vector<int> numbers((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    if (numbers.empty()) continue;
    std::memcpy(numbers.data(), CMSG_DATA(header), numbers.size() * sizeof(int));
    for (const int number : numbers) into.emplace_back(number);
  }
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
    msghdr message{.msg_iov = runs.data(), .msg_iovlen = runs.size()};
    Ancillary space;
    AttachDescriptors(message, space, attached);
    while (::sendmsg(socket_.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0) {
      if (errno != EAGAIN && errno != EINTR) return FailErrno("send", errno);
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
  Ancillary space;
  msghdr message{.msg_iov = runs.data(),
                 .msg_iovlen = runs.size(),
                 .msg_control = space.bytes.data(),
                 .msg_controllen = space.bytes.size()};
  ssize_t size = ::recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  // An end that left packets unread is reported once, ahead of those that it had sent.
  if (size < 0 && errno == ECONNRESET) {
    size = ::recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  }
  if (size < 0) return FailErrno("receive", errno);
  TakeDescriptors(message, into.descriptors);
  if (size == 0) return std::unexpected(Error{"the other process has gone", ECONNRESET});
  if ((message.msg_flags & MSG_CTRUNC) != 0) return FailErrno("receive descriptors", EMFILE);
  if ((message.msg_flags & MSG_TRUNC) != 0) return FailErrno("receive", EMSGSIZE);
  into.bytes.resize(before + static_cast<std::size_t>(size) - 1);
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
