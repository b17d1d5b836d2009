// A DNS server's address, and the sockets that reach it.
#pragma once

#include <string>

#include "base/address.h"
#include "base/error.h"
#include "base/unique_fd.h"
#include "dns/wire.h"
#include "inpod/pod.h"

namespace culvert::dns {

struct Nameserver {
  SocketAddress address;
  std::string interface;  // A name or an index, as in "fe80::53%eth0". It may be empty.

  // Returns a socket that is not connected yet.
  [[nodiscard]] Result<UniqueFd> OpenSocket(const inpod::Pod& from, Transport transport) const;
  [[nodiscard]] std::string ToString() const;

  bool operator==(const Nameserver&) const = default;
};

// A link-local address names a host only together with an interface.
[[nodiscard]] bool IsLinkLocalV6(const IpAddress& ip);

}  // namespace culvert::dns

template <>
struct fmt::formatter<culvert::dns::Nameserver>
    : culvert::ToStringFormatter<culvert::dns::Nameserver> {};
