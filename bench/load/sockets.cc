#include "bench/load/sockets.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"

namespace culvert::load {
namespace {

void Enable(const UniqueFd& socket, int level, int option) {
  const int on = 1;
  Must(setsockopt(socket.get(), level, option, &on, sizeof on), "setsockopt");
}

Transfer TransferOf(ssize_t result) {
  if (result < 0) return {.error = errno};
  return {.bytes = static_cast<std::size_t>(result)};
}

}  // namespace

void Die(std::string_view message) {
  fmt::print(stderr, "culvert_load: {}\n", message);
  std::_Exit(EXIT_FAILURE);
}

int Must(int result, std::string_view action) {
  if (result < 0) Die(FailErrno(action, errno).error().message);
  return result;
}

UniqueFd OpenSocket(const SocketAddress& address) {
  UniqueFd fd(
      Must(socket(SocketDomain(address.ip.family()), SOCK_STREAM | SOCK_NONBLOCK, 0), "socket"));
  Enable(fd, IPPROTO_TCP, TCP_NODELAY);  // Accepted sockets inherit it.
  return fd;
}

UniqueFd ListenOn(const SocketAddress& address) {
  UniqueFd fd = OpenSocket(address);
  Enable(fd, SOL_SOCKET, SO_REUSEADDR);
  const RawSocketAddress raw = address.ToRaw();
  Must(bind(fd.get(), raw.get(), raw.length), "bind");
  Must(listen(fd.get(), SOMAXCONN), "listen");
  return fd;
}

UniqueFd StartConnecting(const SocketAddress& address) {
  UniqueFd fd = OpenSocket(address);
  const RawSocketAddress raw = address.ToRaw();
  const int result = connect(fd.get(), raw.get(), raw.length);
  if (errno != EINPROGRESS) Must(result, "connect");
  return fd;
}

bool Transfer::failed() const { return error != 0 && error != EAGAIN; }

Transfer Receive(const UniqueFd& socket, MutableBytes space) {
  return TransferOf(recv(socket.get(), space.data(), space.size(), 0));
}

Transfer Send(const UniqueFd& socket, Bytes bytes) {
  return TransferOf(send(socket.get(), bytes.data(), bytes.size(), 0));
}

MutableBytes Scratch() {
  static std::array<std::uint8_t, 256 * kKiB> scratch;
  return scratch;
}

}  // namespace culvert::load
