#include "proxy/inbound/tunnel.h"

#include <optional>
#include <utility>

#include "hbone/tunnel.h"
#include "proxy/connection/prerequisites.h"
#include "proxy/inbound/connect.h"
#include "proxy/shared/connection_group.h"

namespace culvert::proxy {
namespace {

class InboundTunnel final : public Flow, hbone::Tunnel::Owner {
 public:
  InboundTunnel(ServedPod& pod, const Ends& ends)
      : Flow(pod, ends.source.ip, Direction::kInbound, kSetupCost),
        ends_(ends),
        waiter_(context().loop, [this] { StartHandshake(); }),
        retired_(pod.draining()) {
    context().metrics.TunnelOpened(Direction::kInbound);
  }
  ~InboundTunnel() override { context().metrics.TunnelClosed(Direction::kInbound); }

  // Exactly one of these two follows the constructor. Accept() may end the flow.
  void Accept(io::Handle<io::Socket> socket) {
    socket_ = std::move(socket);
    handshake_.emplace(pod().MakeRoomForHandshake(), *this, ends_.source.ip);
    charge().SetCost(kHandshakeCost);
    StartHandshake();
  }

  void Adopt(std::unique_ptr<hbone::Tunnel> imported) {
    tunnel_ = std::move(imported);
    charge().SetCost(kTunnelCost);
    tunnel_->Resume(*this);
    if (retired_) tunnel_->Retire();
  }

 private:
  [[nodiscard]] io::Movable* movable() override { return tunnel_.get(); }
  [[nodiscard]] hbone::Tunnel* tunnel() const override { return tunnel_.get(); }

  void Retire() override {
    retired_ = true;
    if (tunnel_) tunnel_->Retire();
  }

  void Describe(Inspection& inspection) const override {
    if (!tunnel_) return;
    inspection.tunnels.push_back(
        DescribeTunnel(pod(), Direction::kInbound, ends_.source, *tunnel_));
  }

  [[nodiscard]] std::size_t Queued() const override {
    return tunnel_ ? tunnel_->session().queued() : 0;
  }

  // The listener's pod selects the certificate, whatever address was dialled.
  void StartHandshake() {
    const Awaited<const mesh::Workload*> record = AwaitRecord(pod(), waiter_);
    if (record.pending()) return;
    if (record.failed()) return Refuse(record.failure());
    const Awaited<CredentialsPtr> credentials = AwaitCredentials(pod(), *record.value(), waiter_);
    if (credentials.pending()) return;
    if (credentials.failed()) return Refuse(credentials.failure());
    tunnel_ = std::make_shared<hbone::Tunnel>(
        context().tunnels, static_cast<Owner&>(*this), std::move(socket_), credentials.value(),
        tls::ServerRole{context().options.trust_domain_aliases});
    if (retired_) tunnel_->Retire();
  }

  // Ends the flow.
  void Refuse(const Failure& failure) {
    CountRefusal(ends_, failure);
    telemetry::LogConnectionFailed(Direction::kInbound, ends_.source, ends_.destination,
                                   failure.message);
    End();
  }

  hbone::Account& account() override { return pod().account(); }

  void OnReady() override {
    handshake_.reset();
    charge().SetCost(kTunnelCost);
  }

  void OnRequest(io::Handle<hbone::Stream> stream) override {
    AcceptConnect(pod(), ends_, tunnel_, std::move(stream));
  }

  void OnRetiring(hbone::Retirement cause) override {
    pod().ReportRetirement(Direction::kInbound, ends_.source, *tunnel_, cause);
  }

  void OnExport(ConnectionGroup& group, io::ChannelState transport,
                hbone::TunnelState state) override {
    group.tunnels.push_back({ends_, std::move(transport), std::move(state)});
  }

  void OnClosed(const std::optional<Failure>& failure) override {
    if (!failure) return End();
    switch (failure->reason) {
      case Reason::kRevoked:
        context().metrics.PeerRevoked(Direction::kInbound);
        return Refuse(*failure);
      case Reason::kPeerIdentity:
      case Reason::kTls:
        return Refuse(*failure);
      default:
        break;
    }
    // A server counts a client that stalls or misbehaves under the step at which it did.
    if (!tunnel_->peer_identity()) return Refuse(Failure::OfPeer(Reason::kTls, failure->message));
    if (failure->reason == Reason::kProtocol || failure->reason == Reason::kTimeout) {
      return Refuse(Failure::OfPeer(Reason::kBadRequest, failure->message));
    }
    // Peers come and go, and each connection that the failure reached has logged it.
    log::Debug(log::kProxy, "the tunnel from {} failed: {}", ends_.source, failure->message);
    End();
  }

  Ends ends_;
  Waiter waiter_;
  io::Handle<io::Socket> socket_;  // Held here until the pod has a certificate.
  std::optional<Handshakes::Entry> handshake_;
  std::shared_ptr<hbone::Tunnel> tunnel_;  // Requests hold only weak pointers to it.
  bool retired_;
};

}  // namespace

void AcceptTunnel(ServedPod& pod, UniqueFd socket, const SocketAddress& peer) {
  const Result<SocketAddress> local = pod.sockets().LocalAddress(socket);
  if (!local) {
    return telemetry::LogConnectionFailed(Direction::kInbound, peer, {}, local.error().message);
  }
  io::Handle<io::Socket> client = pod.sockets().Adopt(std::move(socket));
  if (!pod.Admit(kHandshakeCost, Direction::kInbound, peer)) return;
  pod.Add<InboundTunnel>(Ends{Direction::kInbound, peer, *local}).Accept(std::move(client));
}

void AdoptTunnel(ServedPod& pod, const Ends& ends, std::unique_ptr<hbone::Tunnel> tunnel) {
  pod.Add<InboundTunnel>(ends).Adopt(std::move(tunnel));
}

}  // namespace culvert::proxy
