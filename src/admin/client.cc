#include "admin/client.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <optional>

namespace culvert::admin {
namespace {

Result<SocketAddress> AddressOf(int fd, int (*get)(int, sockaddr*, socklen_t*)) {
  RawSocketAddress raw;
  if (get(fd, raw.get(), &raw.length) != 0) return FailErrno("the connection", errno);
  const std::optional<SocketAddress> address = SocketAddress::FromRaw(raw);
  if (!address) return Fail("the connection is not TCP");
  return *address;
}

}  // namespace

Result<inpod::SocketEntry> ClientOf(int accepted) {
  const Result<SocketAddress> server = AddressOf(accepted, ::getsockname);
  const Result<SocketAddress> client = server ? AddressOf(accepted, ::getpeername) : server;
  if (!client) return std::unexpected(client.error());
  Result<inpod::SocketEntry> socket = inpod::FindConnection(*client, *server);
  // The kernel reports a closed socket as root's. After a reset, which our end then shows, the
  // addresses may have passed to another client.
  if (socket && (socket->inode == 0 || !AddressOf(accepted, ::getpeername))) {
    return Fail("the client has closed its socket");
  }
  return socket;
}

bool IsPrivileged(uid_t user) { return user == 0 || user == ::geteuid(); }

}  // namespace culvert::admin
