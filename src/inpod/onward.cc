#include "inpod/onward.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <cerrno>
#include <tuple>

#include "inpod/pod.h"
#include "inpod/socket_option.h"
#include "inpod/sockets.h"

namespace culvert::inpod {
namespace {

// The application's own socket has its port, and it may go on to that one's neighbours. Once ours
// is bound, a listener of the application's may still share it.
bool BindPrivilegedPort(int fd, const SocketAddress& source) {
  constexpr unsigned kCount = kFirstUnprivilegedPort - kFirstPrivilegedSourcePort;
  const unsigned first = StandInPort(source.port) - kFirstPrivilegedSourcePort;
  for (unsigned i = 0; i < kCount; ++i) {
    const unsigned port = kFirstPrivilegedSourcePort + ((first + i) % kCount);
    const Result<> bound = Bind(fd, {source.ip, static_cast<std::uint16_t>(port)});
    if (bound) std::ignore = SetOptions(fd, {{"SO_REUSEADDR", SOL_SOCKET, SO_REUSEADDR}});
    if (bound || bound.error().code != EADDRINUSE) return bound.has_value();
  }
  return false;
}

void BindSource(int fd, const SocketAddress& source) {
  const bool privileged = source.port != 0 && source.port < kFirstUnprivilegedPort;
  if (privileged && BindPrivilegedPort(fd, source)) return;
  // Leaving the choice to connect() lets destinations share the pod's ephemeral ports.
  if (SetOptions(fd, {{"IP_BIND_ADDRESS_NO_PORT", IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT}})) {
    std::ignore = Bind(fd, {source.ip, 0});
  }
}

}  // namespace

Result<> KeepSyn(int listener) {
  return SetOptions(listener, {{"TCP_SAVE_SYN", IPPROTO_TCP, TCP_SAVE_SYN}});
}

// RFC 791, section 3.1, and RFC 8200, section 3, give the two headers.
IpOptions ReadIpOptions(int accepted) {
  std::array<std::uint8_t, 512> syn{};
  socklen_t length = syn.size();
  if (::getsockopt(accepted, IPPROTO_TCP, TCP_SAVED_SYN, syn.data(), &length) < 0 || length == 0) {
    return {};
  }
  if (syn[0] >> 4U == 4) return {.traffic_class = syn[1], .hop_limit = syn[8]};
  return {.traffic_class = static_cast<std::uint8_t>((syn[0] << 4U) | (syn[1] >> 4U)),
          .hop_limit = syn[7]};
}

// Connecting a datagram socket looks the route up, and sends nothing.
std::optional<IpAddress> DefaultSource(const Pod& pod, const SocketAddress& destination) {
  const Result<UniqueFd> probe = pod.Socket(destination.ip.family(), SOCK_DGRAM);
  const RawSocketAddress raw = destination.ToRaw();
  if (!probe || ::connect(probe->get(), raw.get(), raw.length) < 0) return std::nullopt;
  const Result<SocketAddress> local = LocalAddress(probe->get());
  return local ? std::optional(local->ip) : std::nullopt;
}

void ApplyChoices(int fd, const DialRequest& request) {
  if (request.own_source) BindSource(fd, *request.own_source);
  const IpOptions& options = request.ip_options;
  const bool v4 = request.destination.ip.family() == Family::kV4;
  const int level = v4 ? IPPROTO_IP : IPPROTO_IPV6;
  if (options.traffic_class != 0) {
    std::ignore = SetOptions(
        fd, {{"traffic class", level, v4 ? IP_TOS : IPV6_TCLASS, options.traffic_class}});
  }
  if (options.hop_limit != 0) {
    std::ignore =
        SetOptions(fd, {{"hop limit", level, v4 ? IP_TTL : IPV6_UNICAST_HOPS, options.hop_limit}});
  }
}

}  // namespace culvert::inpod
