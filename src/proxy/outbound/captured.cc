#include "proxy/outbound/captured.h"

#include <utility>

#include "proxy/outbound/outbound.h"

namespace culvert::proxy {
namespace {

// The client believes that it is connected already, so it can only be reset or closed.
class CapturedProtocol final : public ClientProtocol {
  void Accept(io::Channel& /*client*/) const override {}
  void Refuse(io::Channel& client, const Failure& /*failure*/,
              const Options& options) const override {
    if (!options.reset_propagation) client.Finish();
  }
};

const CapturedProtocol kCapturedProtocol;

}  // namespace

void AcceptOutbound(ServedPod& pod, UniqueFd socket, const SocketAddress& peer,
                    const SocketAddress& target, Affinity::Use affinity) {
  // A connection to the listener itself was not redirected, and would come back for ever. One that
  // a machine's rules have diverted keeps another host's address as its local one.
  const bool loops = pod.context().options.mesh.IsProxyPort(target.port) &&
                     pod.sockets().LocalAddress(socket) == target &&
                     pod.sockets().HasAddress(target.ip);
  io::Handle<io::Socket> client = pod.sockets().Adopt(std::move(socket));
  client->MarkPodLocal();
  if (!pod.Admit(kSetupCost, Direction::kOutbound, peer)) return;
  auto& outbound = pod.Add<Outbound>(kCapturedProtocol, std::move(client), peer, target);
  outbound.SetAffinity(std::move(affinity));
  if (loops) return outbound.Reject(Outbound::LoopFailure());
  outbound.Start();
}

}  // namespace culvert::proxy
