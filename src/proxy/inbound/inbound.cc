#include "proxy/inbound/inbound.h"

#include <utility>

#include "inpod/sockets.h"
#include "proxy/pod/policy_decision.h"

namespace culvert::proxy {

Inbound::Inbound(ServedPod& pod, std::unique_ptr<InboundProtocol> protocol, const Ends& ends,
                 io::Handle<io::Channel> client, std::shared_ptr<const SpiffeId> identity,
                 std::size_t request_bytes)
    : Setup(pod, ends, std::move(client), /*holds_socket=*/identity == nullptr),
      protocol_(std::move(protocol)),
      identity_(std::move(identity)),
      source_port_(identity_ ? 0 : ends.source.port) {
  if (request_bytes > 0) charge().SetQueued(request_bytes);
}

Setup::State Inbound::Route() {
  plan_.reset();
  const Awaited<const mesh::Workload*> record = AwaitRecord(pod(), waiter());
  if (record.pending()) return State::kAwaitingRecord;
  if (record.failed()) return Refuse(record.failure());
  const mesh::Workload& local = *record.value();

  const Awaited<std::monostate> trusted = protocol_->Authenticate(local, waiter());
  if (trusted.pending()) return State::kAwaitingCertificate;
  if (trusted.failed()) return Refuse(trusted.failure());

  const Result<mesh::InboundTarget, Failure> target = protocol_->FindTarget(local);
  if (!target) return Refuse(target.error());
  plan_ = Plan{context().mesh, &local, *target};
  return Authorize();
}

Setup::State Inbound::Authorize() {
  WorkerContext& worker = context();
  const PolicyDecision decision =
      ApplyPolicies(worker.options, *worker.mesh, *plan_->local, Facts(), /*first_time=*/true);
  if (decision.outcome == PolicyDecision::Outcome::kAllowed) {
    timer().Start(worker.options.connect_timeout);
    return Dial();
  }
  if (decision.outcome == PolicyDecision::Outcome::kUndecided &&
      waiter().Await(Waiter::Subject::kPolicy, worker.options.policy_wait, worker.mesh_waiters)) {
    return State::kAwaitingPolicy;
  }
  return Refuse(decision.failure);
}

mesh::ConnectionFacts Inbound::Facts() const {
  return {ends().source.ip, identity_.get(), plan_->target.destination};
}

Setup::State Inbound::Dial() {
  std::optional<SocketAddress> original_source;
  if (pod().transparent() && plan_->target.keep_source) {
    original_source = {ends().source.ip, source_port_};
  }
  PodSockets::Dialled socket = pod().sockets().DialApplication(plan_->target.dial, original_source);
  if (!socket) return Refuse(socket.error());
  return AwaitServer(std::move(*socket));
}

Setup::State Inbound::OnServerOpened() {
  // A policy may have arrived during the dial, when there was no connection yet to reauthorize.
  if (context().mesh != plan_->mesh) {
    const PolicyDecision decision = pod().Reauthorize(Facts());
    if (decision.outcome == PolicyDecision::Outcome::kDenied) return Refuse(decision.failure);
  }
  ConnectionPath path{.client_identity = identity_,
                      .addressed = plan_->target.destination,
                      .actual = plan_->target.dial};
  protocol_->Accept(*plan_->local, plan_->target, server(), path);
  return Establish(*Info(), std::move(path));
}

Setup::State Inbound::OnServerFailed(const Failure& failure) {
  if (failure.reason == Reason::kSourceTaken && source_port_ != 0) {
    constexpr std::uint8_t kMaxTakenPorts = 4;
    source_port_ = ++taken_ports_ < kMaxTakenPorts ? inpod::StandInPort(source_port_) : 0;
    return Dial();
  }
  return Refuse(failure.Prefixed("connection failed"));
}

Setup::State Inbound::OnTimeout() {
  return Refuse(Failure::OfPeer(Reason::kTimeout,
                                "connection failed: the application did not answer in time"));
}

std::optional<telemetry::ConnectionInfo> Inbound::Info() const {
  if (!plan_) return std::nullopt;
  const mesh::Workload* source =
      plan_->mesh->FindWorkloadByIp(context().options.mesh.network, ends().source.ip);
  telemetry::ConnectionInfo info{
      .direction = Direction::kInbound,
      .source = {.address = ends().source, .workload = source, .identity = identity_.get()},
      .destination = {.address = ends().destination, .workload = plan_->local},
      .service = plan_->target.service,
      .mutual_tls = identity_ != nullptr};
  protocol_->Annotate(info);
  return info;
}

}  // namespace culvert::proxy
