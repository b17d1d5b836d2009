// One pod as one worker sees it: its flows, its connection pool and its share of the budget.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "base/log.h"
#include "base/pinned.h"
#include "hbone/pool.h"
#include "inpod/pod.h"
#include "io/list.h"
#include "io/socket.h"
#include "proxy/pod/flow.h"
#include "proxy/pod/flow_cursor.h"
#include "proxy/pod/handshakes.h"
#include "proxy/pod/pod_account.h"
#include "proxy/pod/pod_sockets.h"
#include "proxy/pod/policy_decision.h"
#include "proxy/shared/context.h"
#include "proxy/shared/inspection.h"

namespace culvert::proxy {

class ServedPod final : hbone::Pool::Observer, PodAccount::Owner, Slicer::Job, Pinned {
 public:
  // If it is `transparent`, inbound dials keep the client's address. All workers share `usage`.
  ServedPod(WorkerContext& context, inpod::PodPtr pod, bool transparent,
            std::shared_ptr<Usage> usage);
  ~ServedPod() override;

  // Makes a flow of this pod, which owns it from then on.
  template <typename Kind, typename... Arguments>
  Kind& Add(Arguments&&... arguments) {
    Kind& flow = *new Kind(*this, std::forward<Arguments>(arguments)...);
    flows_.push_back(flow);
    return flow;
  }
  void Remove(Flow& flow);
  void BeginPass(FlowCursor& cursor);

  [[nodiscard]] WorkerContext& context() const { return context_; }
  [[nodiscard]] const inpod::PodPtr& pod() const { return pod_; }
  [[nodiscard]] bool transparent() const { return transparent_; }
  [[nodiscard]] hbone::Pool& pool() { return pool_; }
  [[nodiscard]] io::List<Flow>& flows() { return flows_; }
  [[nodiscard]] PodAccount& account() override { return account_; }
  [[nodiscard]] Callers& callers() { return callers_; }
  [[nodiscard]] const PodSockets& sockets() const { return sockets_; }
  // This is set only on the worker that has the pod's listeners, and only if DNS is on.
  [[nodiscard]] std::unique_ptr<dns::PodServer>& dns() { return dns_; }
  // Returns the pod's record in the worker's present snapshot, or null.
  [[nodiscard]] const mesh::Workload* FindRecord() const;
  // Applies the present policies to a connection that was admitted earlier. They apply even while
  // the pod's record is absent: its last one stands in, if this process has seen one.
  [[nodiscard]] PolicyDecision Reauthorize(const mesh::ConnectionFacts& facts);

  // Tells whether the budgets have room for something new, and counts a refusal. This and the next
  // may end unfinished handshakes.
  [[nodiscard]] bool Admit(Cost cost, Direction direction, const SocketAddress& source);
  [[nodiscard]] Handshakes& MakeRoomForHandshake();
  // Cuts a flood of handshakes and then whatever has the longest queues, until the pod is within
  // its budget. Returns false, and cuts no queue, if other workers hold most of what it has queued.
  bool Shed();
  // Retires each dialled tunnel that is idle, and has an older one to stand in for it.
  void CloseSpareTunnels();
  // A budget is short. Retires the tunnels that have long been idle, and as many more idle ones as
  // bring the pod within its share.
  void CloseIdleTunnels();
  // Retires the dialled tunnels whose peer is no longer in the mesh.
  void CloseTunnelsToDeparted();

  // If the change from `previous` concerns this pod, its flows are reauthorized in slices.
  void OnMeshChanged(const mesh::Snapshot& previous);
  void CheckRevocations();
  // Each passes the roots to every tunnel, if `identity` is the pod's. See hbone::Tunnel.
  void SetRoots(const SpiffeId& identity, const tls::RootsPtr& roots);
  void ExpectRoots(const SpiffeId& identity, const tls::RootsPtr& roots);
  // Returns null until the pod has had both a record and a certificate.
  [[nodiscard]] const tls::RootsPtr& roots() const { return roots_; }
  // Counts and logs that a tunnel is retiring.
  void ReportRetirement(Direction direction, const SocketAddress& peer, const hbone::Tunnel& tunnel,
                        hbone::Retirement cause) const;
  // Retires every tunnel in both directions, those that come later too.
  void Drain();
  [[nodiscard]] bool draining() const { return draining_; }
  void DescribeDialledTunnels(Inspection& inspection);
  // Resets and logs what is still being set up, and inner tunnels that are opening or closing.
  void CutSetups();
  // Resets and logs everything.
  void CutAll(std::string_view cause, log::Level level);

 private:
  void Cut(Flow& flow, std::string_view cause, log::Level level);
  // Reauthorizes one flow.
  [[nodiscard]] bool RunStep() override;
  [[nodiscard]] bool PoliciesDiffer(const mesh::Snapshot& previous) const;

  void OnTunnelDialled() override;
  void OnTunnelSettled() override { dials_.pop_back(); }
  void OnTunnelGone(const SocketAddress& peer, const std::optional<Failure>& failure) override;
  void OnTunnelExport(ConnectionGroup& group, const hbone::PoolKey& key, io::ChannelState transport,
                      hbone::TunnelState state) override;
  void OnTunnelRetiring(const SocketAddress& peer, const hbone::Tunnel& tunnel,
                        hbone::Retirement cause) override {
    ReportRetirement(Direction::kOutbound, peer, tunnel, cause);
  }
  bool EvictHandshake() override;
  void OnBudgetShort() override { context_.link.OnBudgetShort(); }
  void OnQueuesSettled() override { context_.link.OnQueuesSettled(); }
  void DropHandshake();
  // The certificate may have come before the record that names the identity.
  void FindRoots();
  [[nodiscard]] bool HasIdentity(const SpiffeId& identity) const;
  // Visits the tunnels that the pod accepted, and those that it dialled.
  void ForEachTunnel(const std::function<void(hbone::Tunnel&)>& visit);

  WorkerContext& context_;
  inpod::PodPtr pod_;
  bool transparent_;
  bool draining_ = false;
  std::optional<mesh::Workload> last_record_;
  tls::RootsPtr roots_;
  PodAccount account_;
  PodSockets sockets_;
  Callers callers_;
  Handshakes handshakes_;
  std::list<Charge> dialled_tunnels_;
  std::list<Charge> dials_;
  std::unique_ptr<dns::PodServer> dns_;
  hbone::Pool pool_;
  io::List<Flow> flows_;
  io::List<FlowCursor> cursors_;
  // If policies change during a pass of reauthorization, it runs to its end and another follows: if
  // it started again, constant changes would keep it from the oldest flows.
  FlowCursor to_reauthorize_;
  // A pass judges each source address, identity and destination once, however many flows they have.
  std::map<std::tuple<IpAddress, std::string, SocketAddress>, PolicyDecision> decisions_;
  bool pass_due_ = false;
};

[[nodiscard]] TunnelStatus DescribeTunnel(const ServedPod& pod, Direction direction,
                                          const SocketAddress& peer, const hbone::Tunnel& tunnel);

}  // namespace culvert::proxy
