#include "proxy/connection/connection.h"

#include <algorithm>
#include <utility>

#include "proxy/pod/served_pod.h"

namespace culvert::proxy {
namespace {

Cost CostOf(Protocol protocol) {
  return protocol == Protocol::kTcp ? kPlainConnectionCost : kTunnelledConnectionCost;
}

// Only a client that came through a tunnel has no socket of its own.
std::optional<Direction> AcceptedSocketOf(const ExportedConnection& exported) {
  const Direction direction = exported.record.direction;
  if (direction == Direction::kInbound && exported.path.protocol != Protocol::kTcp)
    return std::nullopt;
  return direction;
}

}  // namespace

Connection::Connection(ServedPod& pod, std::optional<Direction> accepted,
                       const telemetry::ConnectionInfo& info, Instant started, ConnectionPath path,
                       io::Handle<io::Channel> client, io::Handle<io::Channel> server)
    : Flow(pod, info.source.address.ip, accepted, CostOf(path.protocol)),
      record_(context().recorder, info, started),
      path_(std::move(path)),
      relay_(context().loop, *this, std::move(client), std::move(server),
             context().options.reset_propagation) {}

Connection::Connection(ServedPod& pod, ExportedConnection exported, io::Handle<io::Channel> client,
                       io::Handle<io::Channel> server)
    : Flow(pod, exported.record.source.ip, AcceptedSocketOf(exported),
           CostOf(exported.path.protocol)),
      record_(context().recorder, exported.record, context().loop.now()),
      path_(std::move(exported.path)),
      relay_(context().loop, *this, std::move(client), std::move(server),
             context().options.reset_propagation, exported.relay) {}

bool Connection::IsRoot() const {
  return std::ranges::none_of(channels(), [](const io::Channel* channel) {
    return channel != nullptr && channel->carrier() == io::Channel::Carrier::kTunnel;
  });
}

void Connection::Export(ConnectionGroup& group, std::array<io::ChannelState, 2> exported) {
  group.connections.push_back({.client = std::move(exported[0]),
                               .server = std::move(exported[1]),
                               .relay = relay_.Export(),
                               .record = record_.Export(context().loop.now()),
                               .path = path_});
}

void Connection::Depart() {
  record_.Disown();
  End();
}

void Connection::OnCut(std::string_view cause, log::Level level) {
  record_.Close(telemetry::Flag::kNone, cause, level, context().loop.now());
}

void Connection::Reauthorize() {
  if (record_.direction() != Direction::kInbound) return;
  const PolicyDecision decision =
      pod().Reauthorize({record_.source().ip, path_.client_identity.get(), path_.addressed});
  // While a policy is on its way, the earlier decision stands.
  if (decision.outcome != PolicyDecision::Outcome::kDenied) return;
  const Failure failure = decision.failure.Prefixed("connection closed due to policy change");
  CountRefusal({Direction::kInbound, record_.source(), path_.addressed}, failure);
  record_.Close(telemetry::Flag::kDeny, failure.message, log::Level::kError, context().loop.now());
  End();
}

void Connection::Describe(Inspection& inspection) const {
  const bool inbound = record_.direction() == Direction::kInbound;
  inspection.connections.push_back(
      {.pod_uid = pod().pod()->uid(),
       .inbound = inbound,
       .protocol = path_.protocol,
       .source = record_.source(),
       .original_destination =
           inbound ? std::string(path_.forwarded_service.view()) : path_.addressed.ToString(),
       .actual_destination = path_.actual,
       .client_bytes = record_.client_bytes(),
       .server_bytes = record_.server_bytes(),
       .age = context().loop.now() - record_.opened_at()});
}

std::size_t Connection::Queued() const {
  std::size_t bytes = Flow::Queued();
  for (const io::Channel* channel : channels()) {
    if (channel != nullptr) bytes += context().budget.ChargeForSockets(channel->KernelFootprint());
  }
  return bytes;
}

void Connection::OnRelayed(RelayEnd from, std::size_t bytes) {
  if (from == RelayEnd::kClient) return record_.AddClientBytes(bytes);
  record_.AddServerBytes(bytes);
}

bool Connection::OnQueued(std::size_t bytes) {
  charge().SetQueued(bytes);
  return pod().account().slowed();
}

void Connection::OnRelayOver(const std::optional<LegFailure>& failure) {
  const Instant now = context().loop.now();
  if (!failure || failure->cause.reason == Reason::kReset) {
    record_.Close(now);
  } else {
    const bool revoked = failure->cause.reason == Reason::kRevoked;
    record_.Close(
        revoked ? telemetry::Flag::kCertRevoked : telemetry::Flag::kConnect,
        fmt::format("lost the {}: {}", failure->end == RelayEnd::kClient ? "client" : "server",
                    failure->cause.message),
        log::Level::kError, now);
  }
  End();
}

}  // namespace culvert::proxy
