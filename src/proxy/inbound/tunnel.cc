#include "proxy/inbound/tunnel.h"

#include <cerrno>
#include <optional>
#include <utility>

#include "hbone/tunnel.h"
#include "inpod/sockets.h"
#include "proxy/connection/arrival.h"
#include "proxy/inbound/stream.h"

namespace culvert::proxy {
namespace {

// It can do nothing until the pod has its certificate and roots.
class TlsArrival : public Arrival {
 protected:
  using Arrival::Arrival;
  ~TlsArrival() override = default;

  void Refuse(Reason reason, const Error& error) {
    CountRefusal(reason, error.message);
    LogUnrouted(error.message);
    OnRefused();
    End();
  }

 private:
  virtual void OnCredentials(const CredentialsPtr& credentials) = 0;
  virtual void OnRefused() {}

  // The listener's pod selects the certificate, whatever address was dialled.
  void Resume() final {
    const Result<const mesh::Workload*> local = AwaitRecord();
    if (!local) return Refuse(Reason::kNoWorkload, local.error());
    if (*local == nullptr) return;
    const Result<CredentialsPtr> credentials = AwaitCredentials(**local);
    if (!credentials) return Refuse(Reason::kNoCertificate, credentials.error());
    if (!*credentials) return;
    OnCredentials(*credentials);
  }
};

// A request on an imported tunnel, which cannot be judged until the pod has its roots.
class UnjudgedRequest final : public TlsArrival, io::Channel::Listener {
 public:
  UnjudgedRequest(ServedPod& pod, const Ends& ends, std::weak_ptr<hbone::Tunnel> tunnel,
                  io::Handle<hbone::Stream> stream)
      : TlsArrival(pod, ends, /*holds_socket=*/false),
        tunnel_(std::move(tunnel)),
        stream_(std::move(stream)) {
    charge().SetQueued(stream_->opening().header_bytes);
    stream_->Listen(*this);
  }

 private:
  ~UnjudgedRequest() override = default;

  void OnCredentials(const CredentialsPtr& credentials) override {
    const std::shared_ptr<hbone::Tunnel> tunnel = tunnel_.lock();
    if (tunnel == nullptr) return End();
    tunnel->SetRoots(credentials->anchors());
    if (!tunnel->CheckTrust()) {
      return Refuse(Reason::kTls, {"the peer's certificate is no longer trusted"});
    }
    AcceptStream(pod(), ends(), std::move(stream_));
    End();
  }

  void OnData(MutableBytes /*data*/) override {}
  void OnEnd() override {}
  void OnWritable() override {}
  void OnFailed(const Error& /*error*/) override { End(); }

  void OnRefused() override {
    stream_->Refuse(503, hbone::FormatProxyStatus("tls_certificate_error"));
  }

  std::weak_ptr<hbone::Tunnel> tunnel_;
  io::Handle<hbone::Stream> stream_;
};

class InboundTunnel final : public TlsArrival, public hbone::Tunnel::Owner {
 public:
  InboundTunnel(ServedPod& pod, const Ends& ends, io::Handle<io::Socket> socket)
      : TlsArrival(pod, ends, /*holds_socket=*/true),
        socket_(std::move(socket)),
        handshake_(std::in_place, pod.MakeRoomForHandshake(), *this, ends.source.ip),
        retired_(pod.draining()) {
    charge().SetCost(kHandshakeCost);
    context().metrics.TunnelOpened(Direction::kInbound);
  }

  InboundTunnel(ServedPod& pod, const Ends& ends, std::unique_ptr<hbone::Tunnel> imported)
      : TlsArrival(pod, ends, /*holds_socket=*/true),
        tunnel_(std::move(imported)),
        retired_(pod.draining()) {
    charge().SetCost(kTunnelCost);
    context().metrics.TunnelOpened(Direction::kInbound);
    tunnel_->Resume(*this);
    if (retired_) tunnel_->Retire();
  }

  using Arrival::ends;
  [[nodiscard]] hbone::Tunnel* tunnel() const override { return tunnel_.get(); }

  void Retire() override {
    retired_ = true;
    if (tunnel_) tunnel_->Retire();
  }

  void Describe(Inspection& inspection) const override {
    if (!tunnel_) return;
    inspection.tunnels.push_back(
        DescribeTunnel(pod(), Direction::kInbound, ends().source, *tunnel_));
  }

  [[nodiscard]] std::size_t Queued() const override {
    return tunnel_ ? tunnel_->session().queued() : 0;
  }

 private:
  ~InboundTunnel() override { context().metrics.TunnelClosed(Direction::kInbound); }

  void OnCredentials(const CredentialsPtr& credentials) override {
    tunnel_ =
        std::make_shared<hbone::Tunnel>(context().tunnels, *this, std::move(socket_), credentials,
                                        tls::ServerRole{context().options.trust_domain_aliases});
    if (retired_) tunnel_->Retire();
  }

  hbone::Account& account() override { return pod().account(); }

  void OnReady() override {
    handshake_.reset();
    charge().SetCost(kTunnelCost);
  }

  void OnRequest(io::Handle<hbone::Stream> stream) override {
    if (tunnel_->has_roots()) return AcceptStream(pod(), ends(), std::move(stream));
    if (!pod().Admit(kStreamSetupCost, Direction::kInbound, ends().source)) {
      return stream->Refuse(503, hbone::FormatProxyStatus("connection_limit_reached"));
    }
    (new UnjudgedRequest(pod(), ends(), tunnel_, std::move(stream)))->Begin();
  }

  void OnRetiring(hbone::Retirement cause) override {
    pod().ReportRetirement(Direction::kInbound, ends().source, *tunnel_, cause);
  }

  void OnClosed(const std::optional<Error>& failure) override {
    if (!failure) return End();
    if (failure->code == EKEYREVOKED) context().metrics.PeerRevoked(Direction::kInbound);
    const Reason reason = ReasonOf(*failure);
    if (reason != Reason::kUnreachable) return Refuse(reason, *failure);
    if (!tunnel_->peer_identity()) return Refuse(Reason::kTls, *failure);
    if (failure->code == EPROTO || failure->code == ETIME) {
      return Refuse(Reason::kBadRequest, *failure);
    }
    // Peers come and go. Each connection that this reached has logged it.
    log::Debug(log::kProxy, "the tunnel from {} failed: {}", ends().source, failure->message);
    End();
  }

  io::Handle<io::Socket> socket_;  // Until there is a certificate.
  std::optional<Handshakes::Entry> handshake_;
  std::shared_ptr<hbone::Tunnel> tunnel_;  // Its only owner.
  bool retired_;
};

}  // namespace

void AcceptTunnel(ServedPod& pod, UniqueFd socket, const SocketAddress& peer) {
  const Result<SocketAddress> local = inpod::LocalAddress(socket.get());
  if (!local) {
    return telemetry::LogConnectionFailed(Direction::kInbound, peer, {}, local.error().message);
  }
  io::Handle<io::Socket> client = io::Socket::Adopt(pod.context().loop, std::move(socket));
  if (!pod.Admit(kHandshakeCost, Direction::kInbound, peer)) return;
  (new InboundTunnel(pod, {Direction::kInbound, peer, *local}, std::move(client)))->Begin();
}

void AdoptTunnel(ServedPod& pod, const Ends& ends, std::unique_ptr<hbone::Tunnel> tunnel) {
  new InboundTunnel(pod, ends, std::move(tunnel));
}

Ends EndsOfAccepted(const hbone::Tunnel& tunnel) {
  return dynamic_cast<const InboundTunnel&>(tunnel.owner()).ends();
}

}  // namespace culvert::proxy
