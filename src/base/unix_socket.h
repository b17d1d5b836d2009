// Addresses of Unix sockets, and packets that carry file descriptors.
#pragma once

#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/unique_fd.h"

namespace culvert {

// The kernel passes no more descriptors than this in one packet.
inline constexpr std::size_t kMaxPacketDescriptors = 253;

struct UnixAddress {
  // Returns nothing if `path` is too long. A path that starts with a zero byte is an abstract name.
  [[nodiscard]] static std::optional<UnixAddress> FromPath(std::string_view path);

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }

  sockaddr_un storage{.sun_family = AF_UNIX};
  socklen_t length = 0;
};

struct ReceivedPacket {
  std::size_t size = 0;  // Zero at the end of the connection.
  std::vector<UniqueFd> descriptors;
  bool data_truncated = false;
  bool descriptors_truncated = false;  // The kernel has closed those that did not fit.
};

// Neither call blocks: each fails with EAGAIN instead.
[[nodiscard]] Result<> SendUnixPacket(int socket, std::span<iovec> data,
                                      std::span<const UniqueFd> descriptors);
[[nodiscard]] Result<ReceivedPacket> ReceiveUnixPacket(int socket, std::span<iovec> space,
                                                       std::size_t max_descriptors);

}  // namespace culvert
