#include "proxy/inbound/inbound.h"

#include <cerrno>
#include <utility>

#include "proxy/pod/judgement.h"

namespace culvert::proxy {

Inbound::Inbound(ServedPod& pod, const Ends& ends, io::Handle<io::Channel> client,
                 std::shared_ptr<const SpiffeId> identity)
    : Setup(pod, ends, std::move(client), /*holds_socket=*/identity == nullptr),
      identity_(std::move(identity)),
      source_port_(identity_ ? 0 : ends.source.port) {}

void Inbound::Resume() {
  plan_.reset();
  const Result<const mesh::Workload*> local = AwaitRecord();
  if (!local) return Refuse(Reason::kNoWorkload, local.error());
  if (*local == nullptr) return;
  const std::expected<mesh::InboundTarget, Rejection> target = Route(**local);
  if (!target) return Refuse(target.error().reason, target.error().error);

  WorkerContext& worker = context();
  plan_ = Plan{worker.mesh, *local, *target};
  const Judgement judgement =
      Judge(worker.options, *worker.mesh, **local, Facts(), /*first_time=*/true);
  if (judgement.outcome == Judgement::Outcome::kAllowed) {
    timer().Start(worker.options.connect_timeout);
    return Dial();
  }
  if (judgement.outcome == Judgement::Outcome::kUndecided &&
      Await(Subject::kPolicy, worker.options.policy_wait, worker.mesh_waiters)) {
    return;
  }
  Refuse(judgement.reason, {judgement.text});
}

mesh::ConnectionFacts Inbound::Facts() const {
  return {ends().source.ip, identity_.get(), plan_->target.destination};
}

void Inbound::Dial() {
  std::optional<SocketAddress> original_source;
  if (pod().transparent() && plan_->target.keep_source) {
    original_source = {ends().source.ip, source_port_};
  }
  Result<io::Handle<io::Socket>> socket =
      pod().DialApplication(plan_->target.dial, original_source);
  if (!socket) return Refuse(Reason::kUnreachable, socket.error());
  Dialling(std::move(*socket));
}

void Inbound::OnServerOpened() {
  // A policy may have arrived during the dial, when there was no connection yet to review.
  if (context().mesh != plan_->mesh) {
    const Judgement judgement = pod().Rejudge(Facts());
    if (judgement.outcome == Judgement::Outcome::kRefused) {
      return Refuse(judgement.reason, {judgement.text});
    }
  }
  Connection::Path path{.client_identity = identity_,
                        .addressed = plan_->target.destination,
                        .actual = plan_->target.dial};
  Admit(*plan_, path);
  Establish(*Info(), std::move(path));
}

void Inbound::OnServerFailed(const Error& error) {
  if (error.code == EADDRNOTAVAIL && source_port_ != 0) {
    constexpr std::uint8_t kMaxTakenPorts = 4;
    source_port_ = ++taken_ports_ < kMaxTakenPorts ? inpod::StandInPort(source_port_) : 0;
    return Dial();
  }
  Refuse(Reason::kUnreachable, {fmt::format("connection failed: {}", error.message),
                                error.code == ETIMEDOUT ? ETIME : error.code});
}

void Inbound::OnTimeout() {
  Refuse(Reason::kUnreachable,
         {"connection failed: the application did not answer in time", ETIME});
}

std::optional<telemetry::ConnectionInfo> Inbound::Info() const {
  if (!plan_) return std::nullopt;
  const mesh::Workload* source =
      plan_->mesh->FindWorkloadByIp(context().options.mesh.network, ends().source.ip);
  return telemetry::ConnectionInfo{
      .direction = Direction::kInbound,
      .source = {.address = ends().source, .workload = source, .identity = identity_.get()},
      .destination = {.address = ends().destination, .workload = plan_->local},
      .service = plan_->target.service,
      .mutual_tls = identity_ != nullptr};
}

}  // namespace culvert::proxy
