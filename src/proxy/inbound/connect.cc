#include "proxy/inbound/connect.h"

#include <utility>

#include "base/text.h"
#include "proxy/inbound/inbound.h"
#include "proxy/inbound/proxy_protocol.h"
#include "telemetry/baggage.h"

namespace culvert::proxy {
namespace {

// Returns the error type of RFC 9209 that goes with a 503.
std::string_view ProxyErrorType(Reason reason) {
  switch (reason) {
    case Reason::kNoRoute:
      return "destination_not_found";
    case Reason::kRefused:
      return "connection_refused";
    case Reason::kTimeout:
      return "connection_timeout";
    case Reason::kOverloaded:
      return "connection_limit_reached";
    case Reason::kNoCertificate:
    case Reason::kTls:
      return "tls_certificate_error";
    default:
      return "destination_unavailable";
  }
}

void RefuseRequest(hbone::Stream& stream, Reason reason) {
  // A peer that is denied learns nothing of the policy.
  if (IsPolicyDenial(reason)) return stream.Refuse(401, "");
  if (reason == Reason::kBadRequest) {
    return stream.Refuse(400, hbone::FormatProxyStatus("http_request_error"));
  }
  stream.Refuse(503, hbone::FormatProxyStatus(ProxyErrorType(reason)));
}

class ConnectProtocol final : public InboundProtocol {
 public:
  ConnectProtocol(const ServedPod& pod, const Ends& ends,
                  const std::shared_ptr<hbone::Tunnel>& tunnel, hbone::Stream& stream)
      : pod_(pod),
        ends_(ends),
        stream_(stream),
        request_(stream.TakeRequest()),
        verified_(tunnel->has_roots()) {
    if (!verified_) tunnel_ = tunnel;
    if (options().response_baggage) baggage_ = telemetry::ParseBaggage(request_.baggage);
  }

 private:
  // The peer of an imported tunnel cannot be verified until this process has the pod's roots.
  Awaited<std::monostate> Authenticate(const mesh::Workload& local, Waiter& waiter) override {
    if (verified_) return std::monostate();
    const Awaited<CredentialsPtr> credentials = AwaitCredentials(pod_, local, waiter);
    if (credentials.pending()) return Pending();
    if (credentials.failed()) return credentials.failure();
    const std::shared_ptr<hbone::Tunnel> tunnel = tunnel_.lock();
    if (!tunnel) return Failure::OfPeer(Reason::kUnreachable, "the tunnel was closed");
    tunnel->SetRoots(credentials.value()->anchors());
    verified_ = tunnel->CheckTrust();
    if (verified_) return std::monostate();
    return Failure::OfPeer(Reason::kTls, "the peer's certificate is no longer trusted");
  }

  [[nodiscard]] Result<mesh::InboundTarget, Failure> FindTarget(
      const mesh::Workload& local) const override {
    if (request_.method != "CONNECT") {
      return std::unexpected(
          Failure::Local(Reason::kBadRequest, "non-CONNECT method: " + request_.method));
    }
    return mesh::RouteInbound(
        *pod_.context().mesh, options().mesh, local,
        {ends_.destination.ip, request_.authority, hbone::ForwardedHost(request_.forwarded)});
  }

  void Accept(const mesh::Workload& local, const mesh::InboundTarget& target, io::Channel& server,
              ConnectionPath& path) override {
    path.protocol = Protocol::kHbone;
    if (target.service != nullptr &&
        target.service->hostname == hbone::ForwardedHost(request_.forwarded)) {
      path.forwarded_service = target.service->hostname;
    }
    if (target.proxy_header) {
      server.Write(EncodeProxyHeader(ends_.source, *target.proxy_header, *path.client_identity));
    }
    stream_.Accept(options().response_baggage ? telemetry::FormatBaggage(local) : std::string());
  }

  void Refuse(const Failure& failure) override { RefuseRequest(stream_, failure.reason); }

  void Annotate(telemetry::ConnectionInfo& info) const override {
    info.hbone_authority = request_.authority;
    info.source.baggage = &baggage_;
    // If the request comes from another network, its source address is a gateway's.
    const std::string& network = request_.forwarded_network;
    if (!network.empty() && ToLower(network) != ToLower(options().mesh.network)) {
      info.source.workload = nullptr;
    }
  }

  [[nodiscard]] const Options& options() const { return pod_.context().options; }

  const ServedPod& pod_;
  Ends ends_;
  hbone::Stream& stream_;  // The client's channel, which the set-up owns.
  hbone::Request request_;
  telemetry::Baggage baggage_;
  bool verified_;
  std::weak_ptr<hbone::Tunnel> tunnel_;  // Set only if the peer has yet to be verified.
};

}  // namespace

void AcceptConnect(ServedPod& pod, const Ends& ends, const std::shared_ptr<hbone::Tunnel>& tunnel,
                   io::Handle<hbone::Stream> stream) {
  if (!pod.Admit(kStreamSetupCost, Direction::kInbound, ends.source)) {
    return RefuseRequest(*stream, Reason::kOverloaded);
  }
  const hbone::Stream::Opening& opening = stream->opening();
  log::Debug(log::kProxy, "CONNECT {} from {}, traceparent {}", opening.request.authority,
             ends.source, opening.request.traceparent);
  auto protocol = std::make_unique<ConnectProtocol>(pod, ends, tunnel, *stream);
  pod.Add<Inbound>(std::move(protocol), ends, std::move(stream), opening.peer, opening.header_bytes)
      .Start();
}

}  // namespace culvert::proxy
