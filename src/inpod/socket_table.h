// The TCP sockets of the process's own network namespace, whichever process holds them.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <vector>

#include "base/address.h"
#include "base/error.h"

namespace culvert::inpod {

struct SocketEntry {
  SocketAddress local;
  SocketAddress remote;
  uid_t uid = 0;           // It is root's once the socket has been closed.
  std::uint32_t mark = 0;  // The kernel shows it only to CAP_NET_ADMIN.
  std::uint32_t interface = 0;
  // The cookie keeps a request from reaching another socket on the same port. All ones is any.
  std::array<std::uint32_t, 2> cookie = {~0U, ~0U};
  std::uint32_t inode = 0;  // It is 0 unless a process holds the socket.
};

[[nodiscard]] Result<std::vector<SocketEntry>> ListListeners();
// Returns the sockets that are connected or connecting, and may still carry data.
[[nodiscard]] Result<std::vector<SocketEntry>> ListConnections();
[[nodiscard]] Result<SocketEntry> FindConnection(const SocketAddress& local,
                                                 const SocketAddress& remote);
// The socket's holder sees ECONNABORTED. It needs CAP_NET_ADMIN and CONFIG_INET_DIAG_DESTROY.
[[nodiscard]] Result<> AbortConnection(const SocketEntry& socket);

}  // namespace culvert::inpod
