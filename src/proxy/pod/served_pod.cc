#include "proxy/pod/served_pod.h"

#include <cerrno>
#include <utility>

#include "inpod/sockets.h"

namespace culvert::proxy {

Flow::Flow(ServedPod& pod, std::optional<Direction> accepted, Cost cost)
    : pod_(pod), charge_(pod.account(), cost), accepted_(accepted) {
  pod_.flows_.push_back(*this);
  context().link.OnFlowBegun();
  if (accepted_) context().recorder.SocketOpened(*accepted_);
}

Flow::~Flow() {
  if (accepted_) context().recorder.SocketClosed(*accepted_);
  context().link.OnFlowEnded();
}

ServedPod::ServedPod(WorkerContext& services, inpod::PodPtr pod, bool transparent,
                     std::shared_ptr<Usage> usage)
    : context_(services),
      pod_(std::move(pod)),
      transparent_(transparent),
      account_(services.loop, services.budget, std::move(usage), services.metrics, *pod_, *this),
      pool_(services.tunnels, *this) {
  OnMeshChanged();
}

ServedPod::~ServedPod() { CutAll("connection closed: the pod was removed", log::Level::kInfo); }

const mesh::Workload* ServedPod::FindRecord() const {
  return context_.mesh->FindLocalWorkload(pod_->name(), pod_->ns(), pod_->service_account());
}

Result<io::Handle<io::Socket>> ServedPod::Dial(const SocketAddress& destination) const {
  Result<UniqueFd> fd = inpod::DialSocket(*pod_, destination, context_.options.socket);
  if (!fd) return FailWith("io error", fd.error());
  return io::Socket::Dial(context_.loop, std::move(*fd), destination);
}

Result<io::Handle<io::Socket>> ServedPod::DialApplication(
    const SocketAddress& destination, const std::optional<SocketAddress>& original_source) const {
  Result<UniqueFd> fd =
      inpod::DialSocket(*pod_, destination, context_.options.socket, original_source);
  if (!fd) return FailWith("io error", fd.error());
  inpod::ConfigurePodLocal(fd->get());
  io::Handle<io::Socket> socket = io::Socket::Dial(context_.loop, std::move(*fd), destination);
  socket->MarkPodLocal();
  return socket;
}

void ServedPod::OnMeshChanged() {
  const std::uint64_t policies = context_.mesh->policy_revision();
  const bool same_policies = std::exchange(policy_revision_, policies) == policies;
  const mesh::Workload* record = FindRecord();
  const bool new_record =
      record != nullptr && (!last_record_ || last_record_->revision() != record->revision());
  if (same_policies && !new_record) return;
  // A terminating pod turns unhealthy before its link goes: the last chance to tell its peers.
  const bool became_unhealthy =
      new_record && last_record_ && last_record_->healthy && !record->healthy;
  if (new_record) {
    last_record_ = *record;
    FindRoots();
  }
  for (auto next = flows_.begin(); next != flows_.end();) {
    Flow& flow = *next++;
    if (became_unhealthy) flow.Retire();
    flow.Review();
  }
}

Judgement ServedPod::Rejudge(const mesh::ConnectionFacts& facts) const {
  const auto judge = [&](const mesh::Workload& local) {
    return Judge(context_.options, *context_.mesh, local, facts, /*first_time=*/false);
  };
  return last_record_ ? judge(*last_record_)
                      : judge(mesh::LenientStandIn(*context_.mesh, pod_->ns(), facts));
}

void ServedPod::CheckRevocations() {
  ForEachTunnel([](hbone::Tunnel& tunnel) { tunnel.CheckRevocation(); });
}

void ServedPod::Drain() {
  draining_ = true;
  for (Flow& flow : flows_) flow.Retire();
  pool_.RetireAll();
}

void ServedPod::Describe(Inspection& inspection) {
  for (const Flow& flow : flows_) flow.Describe(inspection);
  pool_.ForEachTunnel([&](const hbone::PoolKey& key, const hbone::Tunnel& tunnel) {
    inspection.tunnels.push_back(DescribeTunnel(*this, Direction::kOutbound, key.next_hop, tunnel));
  });
}

void ServedPod::CutUnsettled() {
  constexpr std::string_view kCause = "connection closed: it was not set up in time for an upgrade";
  for (auto next = flows_.begin(); next != flows_.end();) {
    Flow& flow = *next++;
    if (flow.settled()) continue;
    flow.OnCut(kCause, log::Level::kError);
    flow.End();
  }
  pool_.ForEachTunnel([&](const hbone::PoolKey& /*key*/, hbone::Tunnel& tunnel) {
    const bool inner = dynamic_cast<const hbone::Stream*>(&tunnel.transport()) != nullptr;
    if (inner && !tunnel.Negotiated()) tunnel.Abort({std::string(kCause), ECONNABORTED});
  });
}

void ServedPod::CutAll(std::string_view cause, log::Level level) {
  while (!flows_.empty()) {
    Flow& flow = flows_.front();
    flow.OnCut(cause, level);
    flow.End();
  }
}

void ServedPod::OnTunnelDialled() {
  dialled_tunnels_.emplace_back(account_, kTunnelCost);
  context_.metrics.TunnelOpened(Direction::kOutbound);
  context_.link.OnFlowBegun();
}

// Each connection that a failure reaches logs it.
void ServedPod::OnTunnelGone(const SocketAddress& peer, const std::optional<Error>& failure) {
  if (failure) {
    log::Debug(log::kProxy, "the tunnel to {} failed: {}", peer, failure->message);
    if (failure->code == EKEYREVOKED) context_.metrics.PeerRevoked(Direction::kOutbound);
  }
  dialled_tunnels_.pop_back();
  context_.metrics.TunnelClosed(Direction::kOutbound);
  context_.link.OnFlowEnded();
}

TunnelStatus DescribeTunnel(const ServedPod& pod, Direction direction, const SocketAddress& peer,
                            const hbone::Tunnel& tunnel) {
  return {.pod_uid = pod.pod()->uid(),
          .inbound = direction == Direction::kInbound,
          .peer = peer,
          .peer_identity = tunnel.peer_identity() ? tunnel.peer_identity()->uri() : std::string(),
          .streams = tunnel.session().stream_count(),
          .retiring = tunnel.session().retiring()};
}

}  // namespace culvert::proxy
