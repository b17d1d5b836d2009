#include "proxy/pod/pod_sockets.h"

#include <sys/socket.h>

#include <utility>

namespace culvert::proxy {
namespace {

std::unexpected<Failure> CannotOpen(const Error& error) {
  Failure failure = Failure::OfSocket(error.code);
  failure.side = Side::kLocal;
  failure.message = "io error: " + error.message;
  return std::unexpected(std::move(failure));
}

}  // namespace

PodSockets::Dialled PodSockets::Dial(const SocketAddress& destination) const {
  Result<UniqueFd> fd = inpod::DialSocket(pod_, destination, options_);
  if (!fd) return CannotOpen(fd.error());
  return io::Socket::Dial(loop_, std::move(*fd), destination);
}

PodSockets::Dialled PodSockets::DialTunnel(const SocketAddress& destination) const {
  Dialled socket = Dial(destination);
  if (socket) inpod::ConfigureTunnel((*socket)->fd());
  return socket;
}

PodSockets::Dialled PodSockets::DialApplication(
    const SocketAddress& destination, const std::optional<SocketAddress>& original_source) const {
  Result<UniqueFd> fd = inpod::DialSocket(pod_, destination, options_, original_source);
  if (!fd) return CannotOpen(fd.error());
  inpod::ConfigurePodLocal(fd->get());
  io::Handle<io::Socket> socket = io::Socket::Dial(loop_, std::move(*fd), destination);
  socket->MarkPodLocal();
  return socket;
}

Result<SocketAddress> PodSockets::OriginalDestination(const UniqueFd& accepted,
                                                      Family peer_family) const {
  return inpod::OriginalDestination(accepted.get(), peer_family);
}

Result<SocketAddress> PodSockets::LocalAddress(const UniqueFd& accepted) const {
  return inpod::LocalAddress(accepted.get());
}

// The kernel binds an ordinary socket only to an address of its own namespace.
bool PodSockets::HasAddress(const IpAddress& ip) const {
  const Result<UniqueFd> probe = pod_.Socket(ip.family(), SOCK_STREAM);
  const RawSocketAddress address = SocketAddress{ip, 0}.ToRaw();
  return probe && ::bind(probe->get(), address.get(), address.length) == 0;
}

}  // namespace culvert::proxy
