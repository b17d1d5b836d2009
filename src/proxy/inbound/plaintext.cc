#include "proxy/inbound/plaintext.h"

#include <sys/socket.h>

#include <utility>

#include "inpod/sockets.h"
#include "proxy/inbound/inbound.h"

namespace culvert::proxy {
namespace {

// The kernel binds an ordinary socket only to an address of its own namespace.
bool PodHasAddress(const inpod::Pod& pod, const IpAddress& ip) {
  const Result<UniqueFd> probe = pod.Socket(ip.family(), SOCK_STREAM);
  const RawSocketAddress address = SocketAddress{ip, 0}.ToRaw();
  return probe && ::bind(probe->get(), address.get(), address.length) == 0;
}

class PlaintextInbound final : public Inbound {
 public:
  PlaintextInbound(ServedPod& pod, const Ends& ends, io::Handle<io::Channel> client)
      : Inbound(pod, ends, std::move(client), /*identity=*/nullptr) {}

 private:
  ~PlaintextInbound() override = default;

  std::expected<mesh::InboundTarget, Rejection> Route(const mesh::Workload& local) override {
    Result<mesh::InboundTarget> target = mesh::RoutePlaintext(
        *context().mesh, context().options.mesh, local, ends().destination,
        [this](const IpAddress& ip) { return PodHasAddress(*pod().pod(), ip); });
    if (!target) return std::unexpected(Rejection{Reason::kNoRoute, std::move(target.error())});
    return *target;
  }
};

}  // namespace

void AcceptPlaintext(ServedPod& pod, UniqueFd socket, const SocketAddress& peer) {
  const Result<SocketAddress> target = inpod::OriginalDestination(socket.get(), peer.ip.family());
  if (!target) {
    return telemetry::LogConnectionFailed(Direction::kInbound, peer, {}, target.error().message);
  }
  io::Handle<io::Socket> client = io::Socket::Adopt(pod.context().loop, std::move(socket));
  if (!pod.Admit(kSetupCost, Direction::kInbound, peer)) return;
  client->MonitorWith(pod.context().stall_monitor);
  (new PlaintextInbound(pod, {Direction::kInbound, peer, *target}, std::move(client)))->Begin();
}

}  // namespace culvert::proxy
