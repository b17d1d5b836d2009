#include "base/unix_socket.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <iterator>

#include "base/check.h"

namespace culvert {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  // Gives `message` room for `count` descriptors.
  void AttachTo(msghdr& message, std::size_t count) {
    CULVERT_CHECK(count <= kMaxPacketDescriptors);
    message.msg_control = bytes.data();
    message.msg_controllen = CMSG_SPACE(count * sizeof(int));
  }

  std::array<std::uint8_t, CMSG_SPACE(kMaxPacketDescriptors * sizeof(int))> bytes{};
};

std::vector<UniqueFd> DescriptorsOf(msghdr& message) {
  std::vector<UniqueFd> descriptors;
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
       header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
    std::vector<int> numbers((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    if (numbers.empty()) continue;
    std::memcpy(numbers.data(), CMSG_DATA(header), numbers.size() * sizeof(int));
    for (const int number : numbers) descriptors.emplace_back(number);
  }
  return descriptors;
}

}  // namespace

std::optional<UnixAddress> UnixAddress::FromPath(std::string_view path) {
  UnixAddress address;
  if (path.size() >= sizeof(address.storage.sun_path)) return std::nullopt;
  std::ranges::copy(path, std::begin(address.storage.sun_path));
  address.length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
  return address;
}

Result<> SendUnixPacket(int socket, std::span<iovec> data, std::span<const UniqueFd> descriptors) {
  msghdr message{.msg_iov = data.data(), .msg_iovlen = data.size()};
  ControlBuffer control;
  if (!descriptors.empty()) {
    control.AttachTo(message, descriptors.size());
    std::vector<int> numbers;
    for (const UniqueFd& fd : descriptors) numbers.push_back(fd.get());
    const std::size_t size = numbers.size() * sizeof(int);
    const cmsghdr header{
        .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(control.bytes.data(), &header, sizeof(header));
    std::memcpy(&control.bytes[CMSG_LEN(0)], numbers.data(), size);
  }
  if (::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0) return FailErrno("send", errno);
  return {};
}

Result<ReceivedPacket> ReceiveUnixPacket(int socket, std::span<iovec> space,
                                         std::size_t max_descriptors) {
  msghdr message{.msg_iov = space.data(), .msg_iovlen = space.size()};
  ControlBuffer control;
  control.AttachTo(message, max_descriptors);
  const ssize_t size = ::recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0) return FailErrno("receive", errno);
  return ReceivedPacket{.size = static_cast<std::size_t>(size),
                        .descriptors = DescriptorsOf(message),
                        .data_truncated = (message.msg_flags & MSG_TRUNC) != 0,
                        .descriptors_truncated = (message.msg_flags & MSG_CTRUNC) != 0};
}

}  // namespace culvert
