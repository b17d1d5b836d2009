#include "proxy/inbound/stream.h"

#include <cerrno>
#include <utility>

#include "base/text.h"
#include "proxy/inbound/inbound.h"
#include "proxy/inbound/proxy_protocol.h"
#include "telemetry/baggage.h"

namespace culvert::proxy {
namespace {

struct Answer {
  std::uint16_t status;
  std::string_view error_type;  // Of RFC 9209.
};

// A peer that is denied learns nothing of the policy.
Answer AnswerFor(Reason reason, const Error& error) {
  switch (reason) {
    case Reason::kPolicyDeny:
    case Reason::kPolicyNoAllow:
    case Reason::kPolicyMissing:
      return {401, {}};
    case Reason::kBadRequest:
      return {400, "http_request_error"};
    case Reason::kNoRoute:
      return {503, "destination_not_found"};
    default:
      if (error.code == ECONNREFUSED) return {503, "connection_refused"};
      return {503, error.code == ETIME ? "connection_timeout" : "destination_unavailable"};
  }
}

class StreamInbound final : public Inbound {
 public:
  StreamInbound(ServedPod& pod, const Ends& ends, hbone::Stream& stream,
                io::Handle<io::Channel> handle)
      : Inbound(pod, ends, std::move(handle), stream.opening().peer),
        stream_(stream),
        request_(stream.TakeRequest()) {
    charge().SetQueued(stream.opening().header_bytes);
    if (context().options.response_baggage) baggage_ = telemetry::ParseBaggage(request_.baggage);
  }

 private:
  ~StreamInbound() override = default;

  std::expected<mesh::InboundTarget, Rejection> Route(const mesh::Workload& local) override {
    if (request_.method != "CONNECT") {
      return std::unexpected(
          Rejection{Reason::kBadRequest, {fmt::format("non-CONNECT method: {}", request_.method)}});
    }
    std::expected<mesh::InboundTarget, mesh::Refusal> target = mesh::RouteInbound(
        *context().mesh, context().options.mesh, local,
        {ends().destination.ip, request_.authority, hbone::ForwardedHost(request_.forwarded)});
    if (target) return *target;
    mesh::Refusal& refusal = target.error();
    return std::unexpected(Rejection{refusal.status == 400 ? Reason::kBadRequest : Reason::kNoRoute,
                                     {std::move(refusal.reason)}});
  }

  void Admit(const Plan& plan, Connection::Path& path) override {
    const mesh::InboundTarget& target = plan.target;
    path.protocol = Protocol::kHbone;
    if (target.service != nullptr &&
        target.service->hostname == hbone::ForwardedHost(request_.forwarded)) {
      path.forwarded_service = target.service->hostname;
    }
    if (target.proxy_header) {
      server().Write(EncodeProxyHeader(ends().source, *target.proxy_header, *identity()));
    }
    stream_.Accept(context().options.response_baggage ? telemetry::FormatBaggage(*plan.local)
                                                      : std::string());
  }

  void TellClient(Reason reason, const Error& error) override {
    const auto [status, error_type] = AnswerFor(reason, error);
    stream_.Refuse(status, error_type.empty() ? "" : hbone::FormatProxyStatus(error_type));
  }

  [[nodiscard]] std::optional<telemetry::ConnectionInfo> Info() const override {
    std::optional<telemetry::ConnectionInfo> info = Inbound::Info();
    if (!info) return info;
    info->hbone_authority = request_.authority;
    info->source.baggage = &baggage_;
    // From another network, the address is a gateway's.
    const std::string& network = request_.forwarded_network;
    if (!network.empty() && ToLower(network) != ToLower(context().options.mesh.network)) {
      info->source.workload = nullptr;
    }
    return info;
  }

  hbone::Stream& stream_;  // The client.
  hbone::Request request_;
  telemetry::Baggage baggage_;
};

}  // namespace

void AcceptStream(ServedPod& pod, const Ends& ends, io::Handle<hbone::Stream> stream) {
  if (!pod.Admit(kStreamSetupCost, Direction::kInbound, ends.source)) {
    return stream->Refuse(503, hbone::FormatProxyStatus("connection_limit_reached"));
  }
  hbone::Stream& borrowed = *stream;
  log::Debug(log::kProxy, "CONNECT {} from {}, traceparent {}",
             borrowed.opening().request.authority, ends.source,
             borrowed.opening().request.traceparent);
  (new StreamInbound(pod, ends, borrowed, std::move(stream)))->Begin();
}

}  // namespace culvert::proxy
