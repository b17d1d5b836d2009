#include "inpod/listeners.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <utility>

#include "inpod/onward.h"
#include "inpod/socket_option.h"

namespace culvert::inpod {
namespace {

// The backlog counts connections. The kernel lowers it to the namespace's net.core.somaxconn.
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

bool IsBoundTo(int fd, int type, const SocketAddress& address) {
  int actual_type = 0;
  socklen_t length = sizeof(actual_type);
  return ::getsockopt(fd, SOL_SOCKET, SO_TYPE, &actual_type, &length) == 0 && actual_type == type &&
         LocalAddress(fd) == address;
}

UniqueFd TakeInherited(Inherited* inherited, int type, const SocketAddress& address) {
  if (inherited == nullptr) return {};
  const auto found = std::ranges::find_if(
      *inherited, [&](const UniqueFd& fd) { return IsBoundTo(fd.get(), type, address); });
  if (found == inherited->end()) return {};
  UniqueFd fd = std::move(*found);
  inherited->erase(found);
  return fd;
}

// A machine's rules divert only to transparent sockets, which no ordinary user can make.
Result<> AcceptDiverted(int fd, const Pod& pod, Family family) {
  return pod.is_machine() ? SetOptions(fd, {Transparent(family)}) : Result<>();
}

// Our settings replace the predecessor's, for the connections that are yet to come.
Result<> Reconfigure(int fd, int type, const Pod& pod, const ListenerOptions& options) {
  Result<> step;
  if (pod.has_namespace() || pod.is_machine()) {
    step = SetOptions(fd, {{"SO_MARK", SOL_SOCKET, SO_MARK, static_cast<int>(pod.mark())}});
  }
  if (!step || type == SOCK_DGRAM) return step;
  step = SetOptions(fd, {{"SO_KEEPALIVE", SOL_SOCKET, SO_KEEPALIVE, 0},
                         {"TCP_USER_TIMEOUT", IPPROTO_TCP, TCP_USER_TIMEOUT, 0}});
  return step ? ConfigureTcp(fd, options.socket) : step;
}

Result<UniqueFd> Open(const Pod& pod, int type, const SocketAddress& address,
                      const ListenerOptions& options, Inherited* inherited) {
  if (UniqueFd fd = TakeInherited(inherited, type, address)) {
    Result<> reconfigured = Reconfigure(fd.get(), type, pod, options);
    if (reconfigured) reconfigured = AcceptDiverted(fd.get(), pod, address.ip.family());
    if (!reconfigured)
      return FailWith(fmt::format("inherited listener {}", address), reconfigured.error());
    return fd;
  }
  Result<UniqueFd> fd = pod.Socket(address.ip.family(), type);
  Result<> ready = fd ? Prepare(fd->get(), type, address, options) : std::unexpected(fd.error());
  // This comes after binding, which would otherwise succeed for an address that the machine lacks.
  if (ready) ready = AcceptDiverted(fd->get(), pod, address.ip.family());
  if (ready) return fd;
  return FailWith(fmt::format("{} {}", type == SOCK_DGRAM ? "UDP" : "TCP", address), ready.error());
}

bool LacksIpv6(const Error& error) {
  return error.code == EAFNOSUPPORT || error.code == EADDRNOTAVAIL;
}

Result<std::vector<UniqueFd>> OpenLocal(const Pod& pod, int type, const DnsEndpoint& where,
                                        const ListenerOptions& options, Inherited* inherited) {
  const IpAddress first = where.ip.value_or(IpAddress::Loopback(Family::kV4));
  std::vector<UniqueFd> sockets;
  Result<UniqueFd> fd = Open(pod, type, {first, where.port}, options, inherited);
  if (!fd) return std::unexpected(fd.error());
  sockets.push_back(std::move(*fd));
  if (where.ip || !options.ipv6) return sockets;
  fd = Open(pod, type, {IpAddress::Loopback(Family::kV6), where.port}, options, inherited);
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

// In a pod only our dials are transparent, so the capability is tested on a spare socket.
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
                                  const ListenerOptions& options, Inherited* inherited) {
  if (options.ipv6) {
    Result<UniqueFd> fd =
        Open(pod, SOCK_STREAM, {IpAddress::Any(Family::kV6), port}, options, inherited);
    if (fd || !LacksIpv6(fd.error())) return fd;
  }
  return Open(pod, SOCK_STREAM, {IpAddress::Any(Family::kV4), port}, options, inherited);
}

Result<std::vector<UniqueFd>> ListenOnLoopback(const Pod& pod, std::uint16_t port,
                                               const ListenerOptions& options,
                                               Inherited* inherited) {
  return OpenLocal(pod, SOCK_STREAM, {.port = port}, options, inherited);
}

Result<UniqueFd> Duplicate(int fd) {
  UniqueFd copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) return FailErrno("duplicate a descriptor", errno);
  return copy;
}

std::vector<int> Listeners::All() const {
  std::vector<int> all;
  for (const UniqueFd* fd : {&outbound, &plaintext, &hbone}) {
    if (*fd) all.push_back(fd->get());
  }
  for (const std::vector<UniqueFd>* several : {&socks5, &dns_udp, &dns_tcp}) {
    for (const UniqueFd& fd : *several) all.push_back(fd.get());
  }
  return all;
}

Result<Listeners> Listeners::Duplicate() const {
  Listeners copy{.socks5 = std::vector<UniqueFd>(socks5.size()),
                 .dns_udp = std::vector<UniqueFd>(dns_udp.size()),
                 .dns_tcp = std::vector<UniqueFd>(dns_tcp.size()),
                 .transparent = transparent};
  Result<> step;
  const auto one = [&step](const UniqueFd& from, UniqueFd& to) {
    if (step && from) step = Store(inpod::Duplicate(from.get()), to);
  };
  const auto several = [&one](const std::vector<UniqueFd>& from, std::vector<UniqueFd>& to) {
    for (std::size_t i = 0; i < from.size(); ++i) one(from[i], to[i]);
  };
  one(outbound, copy.outbound);
  one(plaintext, copy.plaintext);
  one(hbone, copy.hbone);
  several(socks5, copy.socks5);
  several(dns_udp, copy.dns_udp);
  several(dns_tcp, copy.dns_tcp);
  if (!step) return std::unexpected(step.error());
  return copy;
}

Result<Listeners> OpenListeners(const Pod& pod, const ListenerOptions& options,
                                Inherited* inherited) {
  Listeners set;
  Result<> step = Store(MayKeepSource(pod, options.original_source), set.transparent);
  const auto wildcard = [&](const std::optional<std::uint16_t>& port, UniqueFd& into) {
    if (step && port) step = Store(ListenOnWildcard(pod, *port, options, inherited), into);
  };
  wildcard(options.outbound_port, set.outbound);
  wildcard(options.plaintext_port, set.plaintext);
  wildcard(options.hbone_port, set.hbone);
  if (step && options.socks5_port) {
    step = Store(ListenOnLoopback(pod, *options.socks5_port, options, inherited), set.socks5);
  }
  for (const int listener : set.All()) {
    if (step) step = ResetOnClose(listener);
  }
  if (step && set.hbone) ConfigureTunnel(set.hbone.get());
  if (step && set.outbound) step = KeepSyn(set.outbound.get());
  if (step && set.outbound) ConfigurePodLocal(set.outbound.get());
  for (const UniqueFd& listener : set.socks5) {
    if (step) ConfigurePodLocal(listener.get());
  }
  if (options.dns) {
    if (step)
      step = Store(OpenLocal(pod, SOCK_DGRAM, *options.dns, options, inherited), set.dns_udp);
    if (step)
      step = Store(OpenLocal(pod, SOCK_STREAM, *options.dns, options, inherited), set.dns_tcp);
  }
  if (!step) return std::unexpected(step.error());
  return set;
}

}  // namespace culvert::inpod
