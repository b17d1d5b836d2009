#include "proxy/inbound/plaintext.h"

#include <memory>
#include <optional>
#include <utility>

#include "proxy/inbound/inbound.h"

namespace culvert::proxy {
namespace {

class PlaintextProtocol final : public InboundProtocol {
 public:
  PlaintextProtocol(const ServedPod& pod, io::Channel& client, const SocketAddress& destination,
                    const std::optional<SocketAddress>& translated)
      : pod_(pod), client_(client), destination_(destination), translated_(translated) {}

 private:
  Awaited<std::monostate> Authenticate(const mesh::Workload& /*local*/,
                                       Waiter& /*waiter*/) override {
    return std::monostate();
  }

  [[nodiscard]] Result<mesh::InboundTarget, Failure> FindTarget(
      const mesh::Workload& local) const override {
    const WorkerContext& worker = pod_.context();
    Result<mesh::InboundTarget, Failure> target =
        mesh::RoutePlaintext(*worker.mesh, worker.options.mesh, local, destination_,
                             [this](const IpAddress& ip) { return pod_.sockets().HasAddress(ip); });
    if (target && translated_) target->dial = *translated_;
    return target;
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
  std::optional<SocketAddress> translated_;
};

// A machine's own rules may have sent the connection on to a container or to another port before
// ours diverted it. They need not do the same for the proxy's dial.
std::optional<SocketAddress> TranslatedDestination(const ServedPod& pod, const UniqueFd& socket) {
  if (!pod.pod()->is_machine()) return std::nullopt;
  const Result<SocketAddress> local = pod.sockets().LocalAddress(socket);
  if (!local || pod.context().options.mesh.IsProxyPort(local->port)) return std::nullopt;
  return *local;
}

}  // namespace

void AcceptPlaintext(ServedPod& pod, UniqueFd socket, const SocketAddress& peer) {
  const Result<SocketAddress> target = pod.sockets().OriginalDestination(socket, peer.ip.family());
  if (!target) {
    return telemetry::LogConnectionFailed(Direction::kInbound, peer, {}, target.error().message);
  }
  const std::optional<SocketAddress> translated = TranslatedDestination(pod, socket);
  io::Handle<io::Socket> client = pod.sockets().Adopt(std::move(socket));
  if (!pod.Admit(kSetupCost, Direction::kInbound, peer)) return;
  client->MonitorWith(pod.context().stall_monitor);
  auto protocol = std::make_unique<PlaintextProtocol>(pod, *client, *target, translated);
  pod.Add<Inbound>(std::move(protocol), Ends{Direction::kInbound, peer, *target}, std::move(client))
      .Start();
}

}  // namespace culvert::proxy
