#include "proxy/pod/served_pod.h"

#include <algorithm>
#include <utility>

#include "proxy/shared/connection_group.h"

namespace culvert::proxy {
namespace {

constexpr std::size_t kMostRememberedDecisions = 1024;

}  // namespace

ServedPod::ServedPod(WorkerContext& context, inpod::PodPtr pod, bool transparent,
                     std::shared_ptr<Usage> usage)
    : context_(context),
      pod_(std::move(pod)),
      transparent_(transparent),
      account_(context.loop, context.budget, std::move(usage), context.metrics, *pod_, *this),
      sockets_(context.loop, *pod_, context.options.socket, account_.meter()),
      pool_(context.tunnels, *this) {
  OnMeshChanged(*context.mesh);
}

ServedPod::~ServedPod() { CutAll("connection closed: the pod was removed", log::Level::kInfo); }

const mesh::Workload* ServedPod::FindRecord() const {
  return context_.mesh->FindLocalWorkload(pod_->name(), pod_->ns(), pod_->service_account());
}

void ServedPod::Remove(Flow& flow) {
  for (FlowCursor& cursor : cursors_) {
    if (cursor.next_ == &flow) cursor.Next();
  }
  flows_.erase_and_dispose(flows_.iterator_to(flow), std::default_delete<Flow>());
}

void ServedPod::BeginPass(FlowCursor& cursor) {
  if (!cursor.is_linked()) cursors_.push_back(cursor);
  cursor.flows_ = &flows_;
  cursor.next_ = flows_.empty() ? nullptr : &flows_.back();
}

void ServedPod::OnMeshChanged(const mesh::Snapshot& previous) {
  decisions_.clear();
  const mesh::Workload* record = FindRecord();
  const bool new_record =
      record != nullptr && (!last_record_ || last_record_->revision() != record->revision());
  if (new_record) {
    // A terminating pod turns unhealthy before its link goes: this is the last chance to tell
    // peers.
    const bool became_unhealthy = last_record_ && last_record_->healthy && !record->healthy;
    last_record_ = *record;
    FindRoots();
    if (became_unhealthy) std::ranges::for_each(flows_, &Flow::Retire);
  }
  if (flows_.empty() || (!new_record && !PoliciesDiffer(previous))) return;
  pass_due_ = true;
  context_.slicer.Add(*this);
}

// Without a record, any policy might select the pod.
bool ServedPod::PoliciesDiffer(const mesh::Snapshot& previous) const {
  const mesh::Snapshot& present = *context_.mesh;
  return previous.policy_revision() != present.policy_revision() &&
         (!last_record_ || !mesh::SamePoliciesApply(previous, present, *last_record_));
}

bool ServedPod::RunStep() {
  if (to_reauthorize_.done() && std::exchange(pass_due_, false)) BeginPass(to_reauthorize_);
  if (to_reauthorize_.done()) {
    decisions_.clear();
    return false;
  }
  to_reauthorize_.Next().Reauthorize();
  return true;
}

PolicyDecision ServedPod::Reauthorize(const mesh::ConnectionFacts& facts) {
  const auto apply = [&](const mesh::Workload& local) {
    return ApplyPolicies(context_.options, *context_.mesh, local, facts, /*first_time=*/false);
  };
  const auto decide = [&] {
    return last_record_ ? apply(*last_record_)
                        : apply(mesh::PermissivePlaceholder(*context_.mesh, pod_->ns(), facts));
  };
  if (to_reauthorize_.done()) return decide();
  if (decisions_.size() == kMostRememberedDecisions) decisions_.clear();
  const SpiffeId* identity = facts.source_identity;
  const auto [place, is_new] = decisions_.try_emplace(
      {facts.source_ip, identity != nullptr ? identity->uri() : std::string(), facts.destination});
  if (is_new) place->second = decide();
  return place->second;
}

void ServedPod::CheckRevocations() {
  ForEachTunnel([](hbone::Tunnel& tunnel) { tunnel.CheckRevocation(); });
}

void ServedPod::Drain() {
  draining_ = true;
  for (Flow& flow : flows_) flow.Retire();
  pool_.RetireAll();
}

void ServedPod::DescribeDialledTunnels(Inspection& inspection) {
  pool_.ForEachTunnel([&](const hbone::PoolKey& key, const hbone::Tunnel& tunnel) {
    inspection.tunnels.push_back(DescribeTunnel(*this, Direction::kOutbound, key.next_hop, tunnel));
  });
}

void ServedPod::CutSetups() {
  constexpr std::string_view kCause = "connection closed: it was not set up in time for an upgrade";
  for (auto next = flows_.begin(); next != flows_.end();) {
    Flow& flow = *next++;
    if (flow.movable() == nullptr) Cut(flow, kCause, log::Level::kError);
  }
  pool_.ForEachTunnel([&](const hbone::PoolKey& /*key*/, hbone::Tunnel& tunnel) {
    if (tunnel.nested() && !tunnel.Negotiated()) {
      tunnel.Abort(Failure::Local(Reason::kUnreachable, std::string(kCause)));
    }
  });
}

void ServedPod::CutAll(std::string_view cause, log::Level level) {
  while (!flows_.empty()) Cut(flows_.front(), cause, level);
}

void ServedPod::Cut(Flow& flow, std::string_view cause, log::Level level) {
  flow.OnCut(cause, level);
  Remove(flow);
}

void ServedPod::OnTunnelExport(ConnectionGroup& group, const hbone::PoolKey& key,
                               io::ChannelState transport, hbone::TunnelState state) {
  group.tunnels.push_back({key, std::move(transport), std::move(state)});
}

void ServedPod::OnTunnelDialled() {
  dialled_tunnels_.emplace_back(account_, kTunnelCost);
  dials_.emplace_back(account_, kDialCost);
  context_.metrics.TunnelOpened(Direction::kOutbound);
  context_.link.OnFlowBegun();
}

// Each connection that a failure reaches logs it.
void ServedPod::OnTunnelGone(const SocketAddress& peer, const std::optional<Failure>& failure) {
  if (failure) {
    log::Debug(log::kProxy, "the tunnel to {} failed: {}", peer, failure->message);
    if (failure->reason == Reason::kRevoked) context_.metrics.PeerRevoked(Direction::kOutbound);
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
