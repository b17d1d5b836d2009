#include "inpod/sockets.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <limits>
#include <string_view>

#include "base/log.h"
#include "inpod/onward.h"
#include "inpod/onward_zone.h"
#include "inpod/socket_option.h"

namespace culvert::inpod {
namespace {

// This is SO_ORIGINAL_DST and IP6T_SO_ORIGINAL_DST, whose kernel headers clash with the C
// library's.
constexpr int kOriginalDestinationOption = 80;

// Stand-ins lie between the privileged ports and the start of ephemeral ranges.
constexpr unsigned kFirstStandInPort = 1024;
constexpr unsigned kFirstEphemeralPort = 32768;
constexpr unsigned kStandInCount = kFirstEphemeralPort - kFirstStandInPort;
// The stride is about half the count and has no factor in common with it, so it visits every port.
constexpr unsigned kStandInStride = 15877;
// The pod's own listeners take a few of the ports.
constexpr int kStandInBinds = 4;

int Saturated(std::int64_t value) {
  return static_cast<int>(std::min<std::int64_t>(value, std::numeric_limits<int>::max()));
}

Result<> BindOriginalSource(int fd, const Pod& pod, SocketAddress client) {
  if (Result<> set = SetOptions(fd, {Transparent(client.ip.family())}); !set) return set;
  // A machine's peers also reach it past their own proxies, so a tunnel's client can collide too.
  if ((client.port != 0 || pod.is_machine()) && pod.onward_zone().Ensure(pod)) {
    const auto mark = static_cast<int>(OnwardMark(pod.mark()));
    if (Result<> set = SetOptions(fd, {{"SO_MARK", SOL_SOCKET, SO_MARK, mark}}); !set) return set;
    if (client.port >= kFirstUnprivilegedPort) client.port = 0;
  }
  // The address is reused because the client may use one port towards several of the pod's.
  if (client.port != 0 && SetOptions(fd, {{"SO_REUSEADDR", SOL_SOCKET, SO_REUSEADDR}})) {
    std::uint16_t port = client.port;
    for (int i = 0; i < kStandInBinds; ++i) {
      port = StandInPort(port);
      if (Bind(fd, {client.ip, port})) return {};
    }
  }
  // Leaving the choice to connect() lets destinations share the pod's ephemeral ports.
  Result<> set = SetOptions(fd, {{"IP_BIND_ADDRESS_NO_PORT", IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT}});
  return set ? Bind(fd, {client.ip, 0}) : set;
}

Result<SocketAddress> Decode(const RawSocketAddress& raw) {
  const std::optional<SocketAddress> address = SocketAddress::FromRaw(raw);
  if (!address) return Fail("socket has address family {}, not IP", raw.storage.ss_family);
  return *address;
}

}  // namespace

Result<> ConfigureTcp(int fd, const SocketOptions& options) {
  Result<> set =
      SetOptions(fd, {{"TCP_NODELAY", IPPROTO_TCP, TCP_NODELAY},
                      // Otherwise a receive would skip each urgent byte.
                      {"SO_OOBINLINE", SOL_SOCKET, SO_OOBINLINE},
                      {"TCP_NOTSENT_LOWAT", IPPROTO_TCP, TCP_NOTSENT_LOWAT, kUnsentLimitBytes}});
  if (set && options.keepalive) {
    set = SetOptions(
        fd, {{"TCP_KEEPIDLE", IPPROTO_TCP, TCP_KEEPIDLE, Saturated(options.keepalive_time.count())},
             {"TCP_KEEPINTVL", IPPROTO_TCP, TCP_KEEPINTVL,
              Saturated(options.keepalive_interval.count())},
             {"TCP_KEEPCNT", IPPROTO_TCP, TCP_KEEPCNT, options.keepalive_retries},
             {"SO_KEEPALIVE", SOL_SOCKET, SO_KEEPALIVE}});
  }
  if (set && options.user_timeout.count() > 0) {
    set = SetOptions(fd, {{"TCP_USER_TIMEOUT", IPPROTO_TCP, TCP_USER_TIMEOUT,
                           Saturated(options.user_timeout.count())}});
  }
  return set;
}

Result<> ResetOnClose(int fd) {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  if (::setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once)) < 0) {
    return FailErrno("SO_LINGER", errno);
  }
  return {};
}

void ConfigurePodLocal(int fd) {
  // Loopback has no congestion, and a default such as BBR would pace it with timers. Reno is in
  // every kernel; where it is not allowed, the default only costs time.
  constexpr std::string_view kUnpaced = "reno";
  ::setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, kUnpaced.data(), kUnpaced.size());
}

// The kernel's default ceiling, 4 MiB with its overheads, holds less than one stream's window. The
// unsent limit sees to it that only bytes in flight use this one. Without CAP_NET_ADMIN on the host
// it fails, and the kernel's own tuning stays: SO_SNDBUF could be capped far lower than that.
void ConfigureTunnel(int fd) {
  constexpr int kHalfOfSendBufferBytes = 4 * 1024 * 1024;
  ::setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &kHalfOfSendBufferBytes, sizeof(int));
}

// Without a zone, connection tracking would take our connection and the client's own for one if
// their source ports were equal, and both would hang. So ours
// lie below the client's ephemeral range, even when redirection has given its connection a random
// port. They are one to one for Linux's default range, and use up none of the pod's own ports.
std::uint16_t StandInPort(std::uint16_t client_port) {
  if (client_port == 0) return 0;
  if (client_port < kFirstUnprivilegedPort) {
    constexpr unsigned kCount = kFirstUnprivilegedPort - kFirstPrivilegedSourcePort;
    // A client takes its ports in order, so ours is half of the range away.
    const unsigned offset = client_port + (2 * kCount) - kFirstPrivilegedSourcePort + (kCount / 2);
    return static_cast<std::uint16_t>(kFirstPrivilegedSourcePort + (offset % kCount));
  }
  const unsigned offset = client_port >= kFirstEphemeralPort
                              ? client_port - kFirstEphemeralPort
                              : client_port + kStandInStride - kFirstStandInPort;
  return static_cast<std::uint16_t>(kFirstStandInPort + (offset % kStandInCount));
}

Result<UniqueFd> DialSocket(const Pod& pod, const SocketAddress& destination,
                            const SocketOptions& options,
                            const std::optional<SocketAddress>& original_source) {
  Result<UniqueFd> fd = pod.Socket(destination.ip.family(), SOCK_STREAM);
  if (!fd) return fd;
  Result<> set = ConfigureTcp(fd->get(), options);
  if (set) set = ResetOnClose(fd->get());
  if (!set) return std::unexpected(set.error());
  if (original_source && original_source->ip != destination.ip &&
      original_source->ip.family() == destination.ip.family()) {
    if (const Result<> bound = BindOriginalSource(fd->get(), pod, *original_source); !bound) {
      log::Warn(log::kProxy, "dialling {} without the client's address {}: {}", destination,
                original_source->ip, bound.error().message);
    }
  }
  return fd;
}

Result<SocketAddress> OriginalDestination(int fd, Family peer_family) {
  RawSocketAddress raw;
  const int level = peer_family == Family::kV4 ? IPPROTO_IP : IPPROTO_IPV6;
  if (::getsockopt(fd, level, kOriginalDestinationOption, raw.get(), &raw.length) < 0) {
    return LocalAddress(fd);
  }
  return Decode(raw);
}

Result<SocketAddress> LocalAddress(int fd) {
  RawSocketAddress raw;
  if (::getsockname(fd, raw.get(), &raw.length) < 0) return FailErrno("getsockname", errno);
  return Decode(raw);
}

Result<SocketAddress> PeerAddress(int fd) {
  RawSocketAddress raw;
  if (::getpeername(fd, raw.get(), &raw.length) < 0) return FailErrno("getpeername", errno);
  return Decode(raw);
}

}  // namespace culvert::inpod
