#include "proxy/pod/pod_sockets.h"

#include <cstdint>
#include <utility>

#include "inpod/onward.h"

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

// An address that routing chose for a service may not suit the service's endpoint. So that is kept
// only if the application must have chosen it.
IpAddress PodSockets::SourceFor(const IpAddress& destination, const Client& client) const {
  const IpAddress& ip = client.source.ip;
  const bool usable = ip.family() == destination.family() && !ip.IsLoopback();
  const bool kept =
      usable &&
      (destination == client.addressed.ip ||
       (!client.source_is_listed && pod_.network().DefaultSource(pod_, client.addressed) != ip));
  return kept ? ip : IpAddress::Any(destination.family());
}

PodSockets::Dialled PodSockets::Dial(const SocketAddress& destination, const Client& client,
                                     const inpod::IpOptions& ip_options) const {
  inpod::DialRequest request{.destination = destination,
                             .ip_options = ip_options,
                             .on_behalf_of = std::pair(client.source, client.addressed)};
  const IpAddress ip = SourceFor(destination.ip, client);
  // A privileged port counts only from the pod itself: forwarded traffic can claim any.
  const bool privileged =
      client.source.port < inpod::kFirstUnprivilegedPort && HasAddress(client.source.ip);
  if (privileged || ip == client.source.ip) {
    request.own_source = {ip, privileged ? client.source.port : std::uint16_t{0}};
  }
  return Connect(request);
}

PodSockets::Dialled PodSockets::DialTunnel(const SocketAddress& destination,
                                           const Client& client) const {
  inpod::DialRequest request{.destination = destination, .peer = inpod::PeerKind::kTunnel};
  if (SourceFor(destination.ip, client) == client.source.ip) {
    request.own_source = {client.source.ip, 0};
  }
  return Connect(request);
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
