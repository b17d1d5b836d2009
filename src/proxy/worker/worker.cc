#include "proxy/worker/worker.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <utility>

#include "proxy/inbound/plaintext.h"
#include "proxy/inbound/tunnel.h"
#include "proxy/outbound/captured.h"
#include "proxy/outbound/socks5.h"

namespace culvert::proxy {
namespace {

// Each takes a look at every tunnel, so it waits for more of the same news to come.
constexpr Duration kShortageDelay = std::chrono::milliseconds(25);
constexpr Duration kDepartureDelay = std::chrono::seconds(1);

Cost CostOf(const inpod::Listeners& listeners) {
  // These are the namespace, and DNS's socket for connection tracking.
  constexpr std::size_t kFixedDescriptors = 2;
  // The control thread has a second descriptor of each listener, to lend it.
  return {.descriptors =
              static_cast<std::uint16_t>(kFixedDescriptors + (2 * listeners.All().size()))};
}

}  // namespace

Worker::Worker(io::Loop& loop, Shared& shared, WorkerSet& worker_set, std::size_t index)
    : workers_(worker_set),
      index_(index),
      placement_(worker_set.loads, index),
      affinity_(shared.affinity),
      context_(loop, shared, *this) {}

void Worker::Post(std::move_only_function<void(Worker&)> message) {
  context_.loop.Post([this, message = std::move(message)]() mutable { message(*this); });
}

template <typename Message>
void Worker::PostToOthers(const Message& message) {
  for (Worker* other : workers_.workers) {
    if (other != this) other->Post(message);
  }
}

void Worker::SetMesh(std::shared_ptr<const mesh::Snapshot> mesh) {
  const bool concerns_pods = mesh->local_revision() != context_.mesh->local_revision() ||
                             mesh->policy_revision() != context_.mesh->policy_revision();
  context_.dns.SetMesh(mesh);
  const auto previous = std::exchange(context_.mesh, std::move(mesh));
  if (!departure_timer_.running()) departure_timer_.Start(kDepartureDelay);
  if (!concerns_pods) return;
  for (auto& [uid, entry] : pods_) entry.served.OnMeshChanged(*previous);
  Waiter::WakeAll(context_.mesh_waiters);
}

void Worker::SetCredentials(const SpiffeId& identity, const Result<CredentialsPtr>& credentials) {
  // The roots come first, so that every tunnel is checked before the waiting connections resume.
  if (credentials) {
    for (auto& [uid, entry] : pods_) entry.served.SetRoots(identity, (*credentials)->anchors());
  }
  context_.credentials.Set(identity, credentials, context_.loop.WallNow());
}

void Worker::ExpectRoots(const SpiffeId& identity, const tls::RootsPtr& roots) {
  for (auto& [uid, entry] : pods_) entry.served.ExpectRoots(identity, roots);
}

void Worker::SetRevocations(std::shared_ptr<const tls::RevocationList> revocations) {
  context_.tunnels.revocations = std::move(revocations);
  for (auto& [uid, entry] : pods_) entry.served.CheckRevocations();
}

WaitList& Worker::DemandResource(const std::string& name) {
  // A question that went unanswered leaves its list behind once its waiters have given up.
  std::erase_if(demands_, [](const auto& demand) { return demand.second.empty(); });
  const auto [place, is_new] = demands_.try_emplace(name);
  if (is_new) workers_.demand_resource(index_, name);
  return place->second;
}

void Worker::OnResourceAnswered(const std::string& name) {
  if (auto demand = demands_.extract(name)) Waiter::WakeAll(demand.mapped());
}

void Worker::AddPod(const inpod::PodPtr& pod, bool transparent,
                    const std::shared_ptr<Usage>& usage) {
  pods_.erase(pod->uid());
  PodEntry& entry = pods_.try_emplace(pod->uid(), context_, pod, transparent, usage).first->second;
  if (draining_) entry.served.Drain();
}

void Worker::RemovePod(const std::string& uid, std::move_only_function<void()> done) {
  pods_.erase(uid);
  WhenClosed(std::move(done));
}

// The next turn collects the cancellations and closes the sockets; the one after it reports.
void Worker::WhenClosed(std::move_only_function<void()> done) {
  io::Loop& loop = context_.loop;
  loop.Post([&loop, done = std::move(done)]() mutable { loop.Post(std::move(done)); });
}

void Worker::Listen(const inpod::PodPtr& pod, inpod::Listeners listeners) {
  PodEntry* entry = Find(pod);
  if (entry == nullptr) return;
  ServedPod& served = entry->served;
  const io::Loop::OwnerScope scope(context_.loop, served.sockets().owner());
  entry->listening.SetCost(CostOf(listeners));
  const auto place_from = [&](UniqueFd listener, Accept accept, std::uint32_t slack) {
    if (!listener) return;
    entry->acceptors.emplace_back(
        context_.loop, std::move(listener),
        [this, &served, accept, slack](UniqueFd socket, const SocketAddress& peer) {
          Place(served, accept, slack, std::move(socket), peer);
        });
  };
  if (listeners.outbound) {
    entry->acceptors.emplace_back(context_.loop, std::move(listeners.outbound),
                                  std::bind_front(&Worker::PlaceOutbound, this, std::ref(served)));
  }
  place_from(std::move(listeners.plaintext), AcceptPlaintext, Placement::kConnectionSlack);
  place_from(std::move(listeners.hbone), AcceptTunnel, Placement::kTunnelSlack);
  for (UniqueFd& listener : listeners.socks5) {
    entry->acceptors.emplace_back(context_.loop, std::move(listener),
                                  std::bind_front(AcceptSocks5, std::ref(served)));
  }
  if (!listeners.dns_udp.empty() || !listeners.dns_tcp.empty()) {
    served.dns() = context_.dns.Serve(pod, std::move(listeners.dns_udp),
                                      std::move(listeners.dns_tcp), served.account());
  }
}

Worker::PodEntry* Worker::Find(const inpod::PodPtr& pod) {
  const auto found = pods_.find(pod->uid());
  return found != pods_.end() && found->second.served.pod() == pod ? &found->second : nullptr;
}

template <typename Callback>
void Worker::PassTo(std::size_t chosen, ServedPod& pod, UniqueFd socket, Callback accept) {
  if (chosen == index_) return accept(pod, std::move(socket));
  // The socket counts at once, so that a burst does not all go to the same worker.
  workers_.loads[chosen].flows.fetch_add(1, std::memory_order_relaxed);
  workers_.workers[chosen]->Post([owner = pod.pod(), accept = std::move(accept),
                                  socket = std::move(socket)](Worker& worker) mutable {
    if (PodEntry* entry = worker.Find(owner)) {
      accept(entry->served, std::move(socket));
    } else {
      // The pod has gone meanwhile. Dropping a channel is a reset; closing would be a clean
      // end.
      std::ignore = io::Socket::Adopt(worker.context_.loop, std::move(socket));
    }
    worker.OnFlowEnded();
  });
}

void Worker::Place(ServedPod& pod, Accept accept, std::uint32_t slack, UniqueFd socket,
                   const SocketAddress& peer) {
  PassTo(placement_.Choose(slack, context_.loop.now()), pod, std::move(socket),
         [accept, peer](ServedPod& owner, UniqueFd fd) { accept(owner, std::move(fd), peer); });
}

void Worker::PlaceOutbound(ServedPod& pod, UniqueFd socket, const SocketAddress& peer) {
  const Result<SocketAddress> target = pod.sockets().OriginalDestination(socket, peer.ip.family());
  if (!target) {
    return telemetry::LogConnectionFailed(Direction::kOutbound, peer, {}, target.error().message);
  }
  Affinity::Use pair;
  std::size_t chosen = index_;
  if (workers_.loads.size() > 1) {
    pair = affinity_.Find(pod.pod()->uid(), target->ip, context_.loop.random());
    chosen = placement_.ChooseForPair(pair, context_.loop.now());
  }
  PassTo(chosen, pod, std::move(socket),
         [peer, target = *target, pair = std::move(pair)](ServedPod& owner, UniqueFd fd) mutable {
           AcceptOutbound(owner, std::move(fd), peer, target, std::move(pair));
         });
}

void Worker::Inspect(Inspector::Done done) {
  std::vector<ServedPod*> pods;
  pods.reserve(pods_.size());
  for (auto& [uid, entry] : pods_) pods.push_back(&entry.served);
  inspector_.Inspect(pods, std::move(done));
}

void Worker::StopAccepting(const std::string& uid) {
  const auto found = pods_.find(uid);
  if (found == pods_.end()) return;
  found->second.acceptors.clear();
  if (const auto& dns = found->second.served.dns()) dns->StopListening();
}

void Worker::CloseListeners(std::move_only_function<void()> done) {
  for (auto& [uid, entry] : pods_) {
    for (io::Acceptor& acceptor : entry.acceptors) acceptor.AcceptQueued();
    entry.acceptors.clear();
    entry.served.dns().reset();
  }
  WhenClosed(std::move(done));
}

void Worker::Retire(const std::optional<std::string>& uid) {
  draining_ = draining_ || !uid;
  for (auto& [own_uid, entry] : pods_) {
    if (!uid || *uid == own_uid) entry.served.Drain();
  }
}

void Worker::BeginPass(const std::string& unmovable_pod_uid, PassCounts& counts) {
  exporter_.BeginPass();
  for (auto& [uid, entry] : pods_) {
    exporter_.AddPod(entry.served, uid != unmovable_pod_uid, counts);
    if (uid != unmovable_pod_uid) counts.in_setup += entry.acceptors.size();
  }
}

void Worker::CutSetups(const std::string& unmovable_pod_uid) {
  for (auto& [uid, entry] : pods_) {
    if (uid != unmovable_pod_uid) entry.served.CutSetups();
  }
}

Result<> Worker::Prepare(Importer::Ticket ticket, ConnectionGroup group) {
  const auto found = pods_.find(group.pod_uid);
  if (found == pods_.end()) return Fail("it does not serve the pod with uid {}", group.pod_uid);
  return importer_.Prepare(ticket, found->second.served, std::move(group));
}

void Worker::WhenIdle(std::move_only_function<void()> done) {
  when_idle_ = std::move(done);
  context_.loop.Defer(*this);
}

void Worker::Stop() {
  stopped_ = true;
  when_idle_ = nullptr;
  for (auto& [uid, entry] : pods_) {
    entry.served.CutAll("connection closed: the proxy is shutting down", log::Level::kError);
  }
  pods_.clear();
}

void Worker::OnFlowBegun() { load().flows.fetch_add(1, std::memory_order_relaxed); }

void Worker::OnFlowEnded() {
  idle_trimmer_.Note(load().flows.fetch_sub(1, std::memory_order_relaxed) - 1);
  if (when_idle_) context_.loop.Defer(*this);
}

void Worker::CloseSpareTunnels() {
  for (auto& [uid, entry] : pods_) entry.served.CloseSpareTunnels();
}

void Worker::CloseIdleTunnelsSoon() {
  if (!shortage_timer_.running()) shortage_timer_.Start(kShortageDelay);
}

void Worker::CloseIdleTunnels() {
  for (auto& [uid, entry] : pods_) entry.served.CloseIdleTunnels();
}

void Worker::CloseTunnelsToDeparted() {
  for (auto& [uid, entry] : pods_) entry.served.CloseTunnelsToDeparted();
}

void Worker::RunTask() {
  if (when_idle_ && load().flows.load(std::memory_order_relaxed) == 0) {
    std::exchange(when_idle_, nullptr)();
  }
}

void Worker::OnBudgetShort() {
  if (!shortage_timer_.running()) {
    PostToOthers([](Worker& worker) { worker.CloseIdleTunnelsSoon(); });
    CloseIdleTunnelsSoon();
  }
  // The pod that holds most goes first, even if it has stopped growing: that may spare the others.
  std::vector<std::pair<std::int64_t, ServedPod*>> exhausted;
  for (auto& [uid, entry] : pods_) {
    const std::int64_t excess = entry.served.account().excess();
    if (excess > 0) exhausted.emplace_back(excess, &entry.served);
  }
  std::ranges::sort(exhausted, std::greater());
  for (const auto& [excess, served] : exhausted) {
    if (served->Shed()) continue;
    PostToOthers([pod = served->pod()](Worker& worker) {
      if (PodEntry* entry = worker.Find(pod)) entry->served.Shed();
      ReturnFreeMemory();
    });
  }
  // Sockets may take the place of what was cut, and they cannot use the allocator's free memory.
  if (!exhausted.empty()) context_.loop.Post(ReturnFreeMemory);
}

void Worker::OnEndpointFailed(const mesh::EndpointKey& endpoint) {
  io::Loop& loop = context_.loop;
  if (context_.avoided.Contains(endpoint, loop.now())) return;
  // The jitter keeps nodes from all returning to it at once.
  const Duration least = context_.options.endpoint_avoid_time;
  const auto jitter = loop.random().Below(static_cast<std::uint64_t>(least.count()) + 1);
  const Instant until = loop.now() + least + Duration(jitter);
  const auto avoid = [endpoint, until](Worker& worker) {
    worker.context_.avoided.Add(endpoint, until, worker.context_.loop.now());
  };
  avoid(*this);
  PostToOthers(avoid);
}

}  // namespace culvert::proxy
