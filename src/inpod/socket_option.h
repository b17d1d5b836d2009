#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <initializer_list>

#include "base/address.h"
#include "base/error.h"

namespace culvert::inpod {

struct SocketOption {
  const char* label;
  int level;
  int name;
  int value = 1;
};

// Stops at the first option that the kernel refuses.
[[nodiscard]] inline Result<> SetOptions(int fd, std::initializer_list<SocketOption> options) {
  for (const SocketOption& option : options) {
    if (::setsockopt(fd, option.level, option.name, &option.value, sizeof(option.value)) < 0) {
      return FailErrno(option.label, errno);
    }
  }
  return {};
}

// Lets a socket use an address that is not local, which makes IP_FREEBIND redundant.
[[nodiscard]] inline SocketOption Transparent(Family family) {
  return family == Family::kV4 ? SocketOption{"IP_TRANSPARENT", IPPROTO_IP, IP_TRANSPARENT}
                               : SocketOption{"IPV6_TRANSPARENT", IPPROTO_IPV6, IPV6_TRANSPARENT};
}

[[nodiscard]] inline Result<> Bind(int fd, const SocketAddress& address) {
  const RawSocketAddress raw = address.ToRaw();
  if (::bind(fd, raw.get(), raw.length) < 0) return FailErrno("bind", errno);
  return {};
}

}  // namespace culvert::inpod
