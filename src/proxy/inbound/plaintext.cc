#include "proxy/inbound/plaintext.h"

#include <memory>
#include <utility>

#include "proxy/inbound/inbound.h"

namespace culvert::proxy {
namespace {

class PlaintextProtocol final : public InboundProtocol {
 public:
  PlaintextProtocol(const ServedPod& pod, io::Channel& client, const SocketAddress& destination)
      : pod_(pod), client_(client), destination_(destination) {}

 private:
  Awaited<std::monostate> Authenticate(const mesh::Workload& /*local*/,
                                       Waiter& /*waiter*/) override {
    return std::monostate();
  }

  [[nodiscard]] Result<mesh::InboundTarget, Failure> FindTarget(
      const mesh::Workload& local) const override {
    const WorkerContext& worker = pod_.context();
    return mesh::RoutePlaintext(
        *worker.mesh, worker.options.mesh, local, destination_,
        [this](const IpAddress& ip) { return pod_.sockets().HasAddress(ip); });
  }

  void Accept(const mesh::Workload& /*local*/, const mesh::InboundTarget& /*target*/,
              io::Channel& /*server*/, ConnectionPath& /*path*/) override {}

  void Refuse(const Failure& /*failure*/) override {
    if (!pod_.context().options.reset_propagation) client_.Finish();
  }

  void Annotate(telemetry::ConnectionInfo& /*info*/) const override {}

  const ServedPod& pod_;
  io::Channel& client_;
  SocketAddress destination_;
};

}  // namespace

void AcceptPlaintext(ServedPod& pod, UniqueFd socket, const SocketAddress& peer) {
  const Result<SocketAddress> target = pod.sockets().OriginalDestination(socket, peer.ip.family());
  if (!target) {
    return telemetry::LogConnectionFailed(Direction::kInbound, peer, {}, target.error().message);
  }
  io::Handle<io::Socket> client = pod.sockets().Adopt(std::move(socket));
  if (!pod.Admit(kSetupCost, Direction::kInbound, peer)) return;
  client->MonitorWith(pod.context().stall_monitor);
  auto protocol = std::make_unique<PlaintextProtocol>(pod, *client, *target);
  pod.Add<Inbound>(std::move(protocol), Ends{Direction::kInbound, peer, *target}, std::move(client))
      .Start();
}

}  // namespace culvert::proxy
