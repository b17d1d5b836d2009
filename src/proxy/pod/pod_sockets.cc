#include "proxy/pod/pod_sockets.h"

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

PodSockets::Dialled PodSockets::Connect(const inpod::DialRequest& request) const {
  Result<UniqueFd> fd = pod_.network().OpenSocket(pod_, options_, request);
  if (!fd) return CannotOpen(fd.error());
  return Metered(io::Socket::Dial(loop_, std::move(*fd), request.destination));
}

PodSockets::Dialled PodSockets::Dial(const SocketAddress& destination) const {
  return Connect({.destination = destination});
}

PodSockets::Dialled PodSockets::DialTunnel(const SocketAddress& destination) const {
  return Connect({.destination = destination, .peer = inpod::PeerKind::kTunnel});
}

PodSockets::Dialled PodSockets::DialApplication(
    const SocketAddress& destination, const std::optional<SocketAddress>& original_source) const {
  Dialled socket = Connect({destination, inpod::PeerKind::kOwnApplication, original_source});
  if (socket) (*socket)->MarkPodLocal();
  return socket;
}

Result<SocketAddress> PodSockets::OriginalDestination(const UniqueFd& accepted,
                                                      Family peer_family) const {
  return pod_.network().OriginalDestination(accepted.get(), peer_family);
}

Result<SocketAddress> PodSockets::LocalAddress(const UniqueFd& accepted) const {
  return pod_.network().LocalAddress(accepted.get());
}

bool PodSockets::HasAddress(const IpAddress& ip) const {
  return pod_.network().HasAddress(pod_, ip);
}

}  // namespace culvert::proxy
