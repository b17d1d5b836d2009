#include "dns/nameserver.h"

#include <sys/socket.h>

#include <cerrno>
#include <charconv>
#include <string_view>

namespace culvert::dns {
namespace {

// The kernel looks the interface up in the socket's own network namespace.
bool BindToInterface(int fd, std::string_view interface) {
  int index = 0;
  if (std::from_chars(interface.begin(), interface.end(), index).ptr == interface.end()) {
    return ::setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &index, sizeof(index)) == 0;
  }
  return ::setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface.data(),
                      static_cast<socklen_t>(interface.size())) == 0;
}

}  // namespace

Result<UniqueFd> Nameserver::OpenSocket(const inpod::Pod& from, Transport transport) const {
  Result<UniqueFd> fd =
      from.Socket(address.ip.family(), transport == Transport::kTcp ? SOCK_STREAM : SOCK_DGRAM);
  if (fd && !interface.empty() && !BindToInterface(fd->get(), interface)) {
    return FailErrno("bind to the interface", errno);
  }
  return fd;
}

std::string Nameserver::ToString() const {
  if (interface.empty()) return address.ToString();
  return fmt::format("[{}%{}]:{}", address.ip, interface, address.port);
}

bool IsLinkLocalV6(const IpAddress& ip) {
  const Bytes bytes = ip.bytes();
  return ip.family() == Family::kV6 && bytes[0] == 0xfe && (bytes[1] & 0xc0U) == 0x80;
}

}  // namespace culvert::dns
