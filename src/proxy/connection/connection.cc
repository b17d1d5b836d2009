#include "proxy/connection/connection.h"

#include <cerrno>
#include <utility>

#include "proxy/connection/connection_group.h"

namespace culvert::proxy {
namespace {

Cost CostOf(Protocol protocol) {
  return protocol == Protocol::kTcp ? kPlainConnectionCost : kTunnelledConnectionCost;
}

// Only a client that came through a tunnel has no socket of its own.
std::optional<Direction> AcceptedSocketOf(const ExportedConnection& moved) {
  const Direction direction = moved.record.direction;
  if (direction == Direction::kInbound && moved.path.protocol != Protocol::kTcp)
    return std::nullopt;
  return direction;
}

}  // namespace

Connection::Connection(ServedPod& pod, std::optional<Direction> accepted,
                       const telemetry::ConnectionInfo& info, Instant started, Path path,
                       io::Handle<io::Channel> client, io::Handle<io::Channel> server)
    : Flow(pod, accepted, CostOf(path.protocol)),
      record_(context().recorder, info, started),
      path_(std::move(path)),
      relay_(context().loop, *this, std::move(client), std::move(server),
             context().options.reset_propagation) {}

Connection::Connection(ServedPod& pod, ExportedConnection moved, io::Handle<io::Channel> client,
                       io::Handle<io::Channel> server)
    : Flow(pod, AcceptedSocketOf(moved), CostOf(moved.path.protocol)),
      record_(context().recorder, moved.record, context().loop.now()),
      path_(std::move(moved.path)),
      relay_(context().loop, *this, std::move(client), std::move(server),
             context().options.reset_propagation, moved.relay) {}

ExportedConnection Connection::Export() const {
  return {.relay = relay_.Export(), .record = record_.Export(context().loop.now()), .path = path_};
}

void Connection::Depart() {
  record_.Disown();
  End();
}

void Connection::OnCut(std::string_view cause, log::Level level) {
  record_.Close(telemetry::Flag::kNone, cause, level, context().loop.now());
}

void Connection::Review() {
  if (record_.direction() != Direction::kInbound) return;
  WorkerContext& worker = context();
  const Judgement judgement =
      pod().Rejudge({record_.source().ip, path_.client_identity.get(), path_.addressed});
  // While a policy is on its way, the earlier verdict stands.
  if (judgement.outcome != Judgement::Outcome::kRefused) return;
  const std::string error = "connection closed due to policy change: " + judgement.text;
  worker.metrics.Refused(judgement.reason, Direction::kInbound, record_.source(), path_.addressed,
                         error, worker.loop.WallNow());
  record_.Close(telemetry::Flag::kDeny, error, log::Level::kError, worker.loop.now());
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

void Connection::OnRelayed(Relay::End from, std::size_t bytes) {
  if (from == Relay::End::kClient) return record_.AddClientBytes(bytes);
  record_.AddServerBytes(bytes);
}

bool Connection::OnQueued(std::size_t bytes) {
  charge().SetQueued(bytes);
  return pod().account().slowed();
}

void Connection::OnRelayOver(const std::optional<Relay::Failure>& failure) {
  const Instant now = context().loop.now();
  if (!failure || io::IsReset(failure->error)) {
    record_.Close(now);
  } else {
    const bool revoked = failure->error.code == EKEYREVOKED;
    record_.Close(
        revoked ? telemetry::Flag::kCertRevoked : telemetry::Flag::kConnect,
        fmt::format("lost the {}: {}", failure->end == Relay::End::kClient ? "client" : "server",
                    failure->error.message),
        log::Level::kError, now);
  }
  End();
}

}  // namespace culvert::proxy
