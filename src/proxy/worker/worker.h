// One thread's share of the data plane.
#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "inpod/listeners.h"
#include "io/acceptor.h"
#include "proxy/migration/exporter.h"
#include "proxy/migration/importer.h"
#include "proxy/pod/served_pod.h"
#include "proxy/shared/context.h"
#include "proxy/worker/idle_trimmer.h"
#include "proxy/worker/inspector.h"
#include "proxy/worker/placement.h"

namespace culvert::proxy {

class Worker;

// Through this, workers reach each other and the control thread. It is complete before any pod is
// added.
struct WorkerSet {
  std::vector<Worker*> workers;
  std::vector<Load> loads;
  // This is unset unless xDS is on demand. Its answer is Worker::OnResourceAnswered() on that
  // worker.
  std::function<void(std::size_t worker, const std::string& name)> demand_resource;
};

// Only Post() may be called from another thread.
class Worker final : WorkerLink, io::Task, Pinned {
 public:
  Worker(io::Loop& loop, Shared& shared, WorkerSet& worker_set, std::size_t index);
  ~Worker() override = default;

  void Post(std::move_only_function<void(Worker&)> message);

  void SetMesh(std::shared_ptr<const mesh::Snapshot> mesh);
  void SetCredentials(const SpiffeId& identity, const Result<CredentialsPtr>& credentials);
  void ExpectRoots(const SpiffeId& identity, const tls::RootsPtr& roots);
  void ForgetCredentials(const SpiffeId& identity) { context_.credentials.Forget(identity); }
  void SetRevocations(std::shared_ptr<const tls::RevocationList> revocations);
  void OnResourceAnswered(const std::string& name);

  // Every worker is told of every pod, and then one of them is given its listeners.
  void AddPod(const inpod::PodPtr& pod, bool transparent, const std::shared_ptr<Usage>& usage);
  void Listen(const inpod::PodPtr& pod, inpod::Listeners listeners);
  // Calls `done` when its sockets have closed.
  void RemovePod(const std::string& uid, std::move_only_function<void()> done);
  void Inspect(Inspector::Done done);

  // Workers documents these three.
  void StopAccepting(const std::string& uid);
  void CloseListeners(std::move_only_function<void()> done);
  void Retire(const std::optional<std::string>& uid);

  // Begins a pass of exporter(), over every pod but the one named, and adds to `counts`.
  void BeginPass(const std::string& unmovable_pod_uid, PassCounts& counts);
  // Calls ServedPod::CutSetups() on every pod but the one named.
  void CutSetups(const std::string& unmovable_pod_uid);
  [[nodiscard]] Exporter& exporter() { return exporter_; }
  // Gives the group to importer(), if its pod is served.
  [[nodiscard]] Result<> Prepare(Importer::Ticket ticket, ConnectionGroup group);
  [[nodiscard]] Importer& importer() { return importer_; }

  // Calls `done` once no connection or tunnel is left.
  void WhenIdle(std::move_only_function<void()> done);
  // Cuts everything, and makes stopped() true.
  void Stop();
  [[nodiscard]] bool stopped() const { return stopped_; }

 private:
  using Accept = void (*)(ServedPod&, UniqueFd, const SocketAddress&);

  struct PodEntry {
    PodEntry(WorkerContext& context, const inpod::PodPtr& pod, bool transparent,
             std::shared_ptr<Usage> usage)
        : served(context, pod, transparent, std::move(usage)) {}

    ServedPod served;
    Charge listening{served.account(), {}};
    std::list<io::Acceptor> acceptors;
  };

  void OnFlowBegun() override;
  void OnFlowEnded() override;
  void OnEndpointFailed(const mesh::EndpointKey& endpoint) override;
  void OnBudgetShort() override;
  void OnQueuesSettled() override { idle_trimmer_.NoteSettled(); }
  [[nodiscard]] bool xds_on_demand() const override { return workers_.demand_resource != nullptr; }
  [[nodiscard]] WaitList& DemandResource(const std::string& name) override;
  void RunTask() override;

  [[nodiscard]] PodEntry* Find(const inpod::PodPtr& pod);
  void Place(ServedPod& pod, Accept accept, std::uint32_t slack, UniqueFd socket,
             const SocketAddress& peer);
  void PlaceOutbound(ServedPod& pod, UniqueFd socket, const SocketAddress& peer);
  // Has the `chosen` worker call `accept` with its own ServedPod and the socket.
  template <typename Callback>
  void PassTo(std::size_t chosen, ServedPod& pod, UniqueFd socket, Callback accept);
  template <typename Message>
  void PostToOthers(const Message& message);
  void CloseSpareTunnels();
  void CloseIdleTunnelsSoon();
  void CloseIdleTunnels();
  void CloseTunnelsToDeparted();
  void WhenClosed(std::move_only_function<void()> done);
  [[nodiscard]] Load& load() { return workers_.loads[index_]; }

  WorkerSet& workers_;
  std::size_t index_;
  Placement placement_;
  Affinity& affinity_;
  WorkerContext context_;
  IdleTrimmer idle_trimmer_{context_.loop, [this] { CloseSpareTunnels(); }};
  io::Timer shortage_timer_{context_.loop, [this] { CloseIdleTunnels(); }};
  io::Timer departure_timer_{context_.loop, [this] { CloseTunnelsToDeparted(); }};
  std::map<std::string, WaitList> demands_;
  std::move_only_function<void()> when_idle_;
  bool draining_ = false;
  bool stopped_ = false;
  std::unordered_map<std::string, PodEntry> pods_;
  Inspector inspector_{context_};
  Exporter exporter_{context_.loop};
  Importer importer_;
};

}  // namespace culvert::proxy
