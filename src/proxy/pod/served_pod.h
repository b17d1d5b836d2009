// One pod as one worker sees it, and the base of everything that the worker does for it.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string_view>

#include "base/log.h"
#include "base/pinned.h"
#include "hbone/pool.h"
#include "inpod/pod.h"
#include "io/list.h"
#include "io/socket.h"
#include "proxy/pod/handshakes.h"
#include "proxy/pod/judgement.h"
#include "proxy/pod/pod_account.h"
#include "proxy/shared/context.h"
#include "proxy/shared/inspection.h"

namespace culvert::proxy {

class ServedPod;

// A connection, a connection being set up, or a tunnel from a peer. It is made with `new`, and its
// pod owns it from then on: it calls End() when it is over, or is cut when the pod goes.
class Flow : public io::ListHook<Flow>, Pinned {
 public:
  // Only Review() may end the flow, and none may end another.
  // It is about to be destroyed, for a reason outside itself.
  virtual void OnCut(std::string_view /*cause*/, log::Level /*level*/) {}
  // The pod's record or the policies have changed.
  virtual void Review() {}
  // The pod or the proxy is going away: peers should send nothing new.
  virtual void Retire() {}
  virtual void Describe(Inspection& /*inspection*/) const {}
  [[nodiscard]] virtual bool settled() const { return tunnel() != nullptr; }
  // If it is a tunnel from a peer.
  [[nodiscard]] virtual hbone::Tunnel* tunnel() const { return nullptr; }
  // The bytes that cutting it would free.
  [[nodiscard]] virtual std::size_t Queued() const { return charge_.queued(); }

 protected:
  friend ServedPod;

  // `accepted` is the direction of the accepted socket that it holds, if it holds one.
  // The pod is charged `cost` whether or not it has room: see ServedPod::Admit().
  Flow(ServedPod& pod, std::optional<Direction> accepted, Cost cost);
  virtual ~Flow();

  void End() { delete this; }

  [[nodiscard]] ServedPod& pod() const { return pod_; }
  [[nodiscard]] WorkerContext& context() const;
  [[nodiscard]] std::optional<Direction> accepted() const { return accepted_; }
  [[nodiscard]] Charge& charge() { return charge_; }

 private:
  ServedPod& pod_;
  Charge charge_;
  std::optional<Direction> accepted_;
};

class ServedPod final : hbone::Pool::Observer, PodAccount::Owner, Pinned {
 public:
  // `transparent`: whether inbound dials keep the client's address. All workers share `usage`.
  ServedPod(WorkerContext& services, inpod::PodPtr pod, bool transparent,
            std::shared_ptr<Usage> usage);
  ~ServedPod() override;

  [[nodiscard]] WorkerContext& context() const { return context_; }
  [[nodiscard]] const inpod::PodPtr& pod() const { return pod_; }
  [[nodiscard]] bool transparent() const { return transparent_; }
  [[nodiscard]] hbone::Pool& pool() { return pool_; }
  [[nodiscard]] io::List<Flow>& flows() { return flows_; }
  [[nodiscard]] PodAccount& account() override { return account_; }
  // Set only on the worker that has the pod's listeners, and only if DNS is on.
  [[nodiscard]] std::unique_ptr<dns::PodServer>& dns() { return dns_; }
  // In the worker's present snapshot, or null.
  [[nodiscard]] const mesh::Workload* FindRecord() const;
  // Judges a connection that was admitted earlier by the present policies. They apply even while
  // the pod's record is absent: its last one stands in, if this process has seen one.
  [[nodiscard]] Judgement Rejudge(const mesh::ConnectionFacts& facts) const;

  // Starts a connection from the pod to anywhere.
  [[nodiscard]] Result<io::Handle<io::Socket>> Dial(const SocketAddress& destination) const;
  // Starts one to the pod's own application; see inpod::DialSocket for `original_source`.
  [[nodiscard]] Result<io::Handle<io::Socket>> DialApplication(
      const SocketAddress& destination, const std::optional<SocketAddress>& original_source) const;

  // Whether the budgets have room for something new. A refusal is counted. Both of these may end
  // unfinished handshakes.
  [[nodiscard]] bool Admit(Cost cost, Direction direction, const SocketAddress& source);
  [[nodiscard]] Handshakes& MakeRoomForHandshake();
  // Cuts a flood of handshakes and then whatever has the longest queues, until the pod is exhausted
  // no longer. False, and no queue cut, if other workers hold most of what it has queued.
  bool Shed();
  // Retires each dialled tunnel that is idle, and has an older one to stand in for it.
  void CloseSpareTunnels();

  void OnMeshChanged();
  void CheckRevocations();
  // Each passes the roots to every tunnel, if `identity` is the pod's. See hbone::Tunnel.
  void SetRoots(const SpiffeId& identity, const tls::RootsPtr& roots);
  void ExpectRoots(const SpiffeId& identity, const tls::RootsPtr& roots);
  // Null until the pod has had both a record and a certificate.
  [[nodiscard]] const tls::RootsPtr& roots() const { return roots_; }
  // Counts it and logs it.
  void ReportRetirement(Direction direction, const SocketAddress& peer, const hbone::Tunnel& tunnel,
                        hbone::Retirement cause) const;
  // Retires every tunnel in both directions, those that come later too.
  void Drain();
  [[nodiscard]] bool draining() const { return draining_; }
  void Describe(Inspection& inspection);
  // Resets and logs what is still being set up, and inner tunnels that are opening or closing.
  void CutUnsettled();
  // Resets and logs everything.
  void CutAll(std::string_view cause, log::Level level);

 private:
  friend Flow;

  void OnTunnelDialled() override;
  void OnTunnelGone(const SocketAddress& peer, const std::optional<Error>& failure) override;
  void OnTunnelRetiring(const SocketAddress& peer, const hbone::Tunnel& tunnel,
                        hbone::Retirement cause) override {
    ReportRetirement(Direction::kOutbound, peer, tunnel, cause);
  }
  bool MakeWay() override;
  void OnMemoryShort() override { context_.link.OnMemoryShort(); }
  void DropHandshake();
  // The certificate may have come before the record that names the identity.
  void FindRoots();
  [[nodiscard]] bool HasIdentity(const SpiffeId& identity) const;
  // Those that it accepted, and those that it dialled.
  void ForEachTunnel(const std::function<void(hbone::Tunnel&)>& visit);

  WorkerContext& context_;
  inpod::PodPtr pod_;
  bool transparent_;
  bool draining_ = false;
  std::optional<mesh::Workload> last_record_;
  std::uint64_t policy_revision_ = 0;
  tls::RootsPtr roots_;
  PodAccount account_;
  Handshakes handshakes_;
  std::list<Charge> dialled_tunnels_;
  std::unique_ptr<dns::PodServer> dns_;
  hbone::Pool pool_;
  io::List<Flow> flows_;
};

inline WorkerContext& Flow::context() const { return pod_.context(); }

[[nodiscard]] TunnelStatus DescribeTunnel(const ServedPod& pod, Direction direction,
                                          const SocketAddress& peer, const hbone::Tunnel& tunnel);

}  // namespace culvert::proxy
