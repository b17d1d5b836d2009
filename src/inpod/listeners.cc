#include "inpod/listeners.h"

#include <netinet/in.h>

#include <cerrno>
#include <limits>
#include <utility>

#include "inpod/socket_option.h"

namespace culvert::inpod {
namespace {

// In connections. The kernel lowers it to the namespace's net.core.somaxconn.
constexpr int kBacklog = std::numeric_limits<int>::max();

Result<> Prepare(int fd, int type, const SocketAddress& address, const ListenerOptions& options) {
  Result<> step;
  if (options.reuse_port) step = SetOptions(fd, {{"SO_REUSEPORT", SOL_SOCKET, SO_REUSEPORT}});
  if (step && address.ip.family() == Family::kV6) {
    step = SetOptions(fd, {{"IPV6_V6ONLY", IPPROTO_IPV6, IPV6_V6ONLY, 0}});
  }
  if (type == SOCK_DGRAM) return step ? Bind(fd, address) : step;
  if (step) step = SetOptions(fd, {{"SO_REUSEADDR", SOL_SOCKET, SO_REUSEADDR}});
  if (step) step = ConfigureTcp(fd, options.socket);
  if (step) step = Bind(fd, address);
  if (step && ::listen(fd, kBacklog) < 0) return FailErrno("listen", errno);
  return step;
}

Result<UniqueFd> Open(const Pod& pod, int type, const SocketAddress& address,
                      const ListenerOptions& options) {
  const int domain = SocketDomain(address.ip.family());
  Result<UniqueFd> fd =
      pod.has_namespace() ? pod.Socket(domain, type, 0) : pod.UnmarkedSocket(domain, type, 0);
  const Result<> ready =
      fd ? Prepare(fd->get(), type, address, options) : std::unexpected(fd.error());
  if (ready) return fd;
  return FailWith(fmt::format("{} {}", type == SOCK_DGRAM ? "UDP" : "TCP", address), ready.error());
}

bool LacksIpv6(const Error& error) {
  return error.code == EAFNOSUPPORT || error.code == EADDRNOTAVAIL;
}

Result<std::vector<UniqueFd>> OpenLocal(const Pod& pod, int type, const DnsEndpoint& where,
                                        const ListenerOptions& options) {
  const IpAddress first = where.ip.value_or(IpAddress::Loopback(Family::kV4));
  std::vector<UniqueFd> sockets;
  Result<UniqueFd> fd = Open(pod, type, {first, where.port}, options);
  if (!fd) return std::unexpected(fd.error());
  sockets.push_back(std::move(*fd));
  if (where.ip || !options.ipv6) return sockets;
  fd = Open(pod, type, {IpAddress::Loopback(Family::kV6), where.port}, options);
  if (fd) {
    sockets.push_back(std::move(*fd));
  } else if (!LacksIpv6(fd.error())) {
    return std::unexpected(fd.error());
  }
  return sockets;
}

template <typename T>
Result<> Store(Result<T> opened, T& into) {
  if (!opened) return std::unexpected(opened.error());
  into = std::move(*opened);
  return {};
}

// Only our dials need to be transparent, so the right is tried on a spare socket.
Result<bool> MayKeepSource(const Pod& pod, OriginalSource wanted) {
  if (wanted == OriginalSource::kOff) return false;
  const Result<UniqueFd> fd = pod.UnmarkedSocket(AF_INET, SOCK_STREAM, 0);
  if (!fd) return std::unexpected(fd.error());
  const Result<> set = SetOptions(fd->get(), {Transparent(Family::kV4)});
  if (!set && wanted == OriginalSource::kRequired) {
    return FailWith("keeping the client's address needs CAP_NET_ADMIN", set.error());
  }
  return set.has_value();
}

}  // namespace

Result<UniqueFd> ListenOnWildcard(const Pod& pod, std::uint16_t port,
                                  const ListenerOptions& options) {
  if (options.ipv6) {
    Result<UniqueFd> fd = Open(pod, SOCK_STREAM, {IpAddress::Any(Family::kV6), port}, options);
    if (fd || !LacksIpv6(fd.error())) return fd;
  }
  return Open(pod, SOCK_STREAM, {IpAddress::Any(Family::kV4), port}, options);
}

Result<std::vector<UniqueFd>> ListenOnLoopback(const Pod& pod, std::uint16_t port,
                                               const ListenerOptions& options) {
  return OpenLocal(pod, SOCK_STREAM, {.port = port}, options);
}

Result<Listeners> OpenListeners(const Pod& pod, const ListenerOptions& options) {
  Listeners set;
  Result<> step = Store(MayKeepSource(pod, options.original_source), set.transparent);
  const auto wildcard = [&](const std::optional<std::uint16_t>& port, UniqueFd& into) {
    if (step && port) step = Store(ListenOnWildcard(pod, *port, options), into);
  };
  wildcard(options.outbound_port, set.outbound);
  wildcard(options.plaintext_port, set.plaintext);
  wildcard(options.hbone_port, set.hbone);
  if (step && options.socks5_port) {
    step = Store(ListenOnLoopback(pod, *options.socks5_port, options), set.socks5);
  }
  if (step && set.outbound) step = ConfigurePodLocal(set.outbound.get());
  for (const UniqueFd& listener : set.socks5) {
    if (step) step = ConfigurePodLocal(listener.get());
  }
  if (options.dns) {
    if (step) step = Store(OpenLocal(pod, SOCK_DGRAM, *options.dns, options), set.dns_udp);
    if (step) step = Store(OpenLocal(pod, SOCK_STREAM, *options.dns, options), set.dns_tcp);
  }
  if (!step) return std::unexpected(step.error());
  return set;
}

}  // namespace culvert::inpod
