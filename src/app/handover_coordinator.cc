#include "app/handover_coordinator.h"

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "base/log.h"
#include "hbone/replay_check.h"
#include "inpod/steering.h"

namespace culvert::app {
namespace {

constexpr Duration kLongestStandby = std::chrono::seconds(15);

handover::Hello IdentityOf(const config::Settings& settings) {
  handover::Hello hello{.release = CULVERT_VERSION};
  // If the id is unknown, a random one says that no other process shares our namespace.
  hello.namespace_id = inpod::OwnNamespaceId().value_or(RandomSeed());
  if (const auto& workload = settings.pods.dedicated) {
    hello.dedicated_workload =
        fmt::format("{}/{}/{}", workload->ns, workload->service_account, workload->name);
  }
  return hello;
}

handover::SocketDirectory SocketDirectoryOf(const config::Settings& settings) {
  return {settings.handover_directory, settings.handover_timeout};
}

Result<> DuplicateAll(const std::vector<int>& descriptors, inpod::Inherited& into) {
  for (const int fd : descriptors) {
    Result<UniqueFd> copy = inpod::Duplicate(fd);
    if (!copy) return std::unexpected(copy.error());
    into.push_back(std::move(*copy));
  }
  return {};
}

// Identifies sockets by inode, so that duplicated descriptors compare equal.
class SocketSet {
 public:
  explicit SocketSet(const inpod::Inherited& sockets) {
    for (const UniqueFd& fd : sockets) inodes_.insert(InodeOf(fd.get()));
  }

  [[nodiscard]] bool HasAnyOf(const std::vector<int>& sockets) const {
    return std::ranges::any_of(sockets, [this](int fd) { return inodes_.contains(InodeOf(fd)); });
  }

 private:
  static ino_t InodeOf(int fd) {
    struct stat status{};
    ::fstat(fd, &status);
    return status.st_ino;
  }

  std::set<ino_t> inodes_;
};

}  // namespace

Result<> VerifyHandoverSupport(config::Settings& settings) {
  if (settings.handover_directory.empty()) return {};
  const Result<std::string> fit = hbone::CheckReplay();
  if (fit) return {};
  const std::vector<handover::Pods> others = handover::Borrow(
      SocketDirectoryOf(settings), IdentityOf(settings), handover::Purpose::kAskOwnListeners);
  if (!others.empty()) {
    return Fail(
        "{}; the running proxy would lose its connections. Change the library, or set "
        "CULVERT_HANDOVER=off to replace that proxy with a drain",
        fit.error().message);
  }
  log::Error(log::kApp, "{}; handovers are off, so the next upgrade will drain connections",
             fit.error().message);
  settings.handover_directory.clear();
  return {};
}

inpod::Inherited BorrowOwnListeners(const config::Settings& settings) {
  inpod::Inherited all;
  if (settings.handover_directory.empty()) return all;
  for (handover::Pods& lent : handover::Borrow(SocketDirectoryOf(settings), IdentityOf(settings),
                                               handover::Purpose::kAskOwnListeners)) {
    std::ranges::move(lent.own_listeners, std::back_inserter(all));
  }
  return all;
}

HandoverCoordinator::HandoverCoordinator(const config::Settings& settings, ControlThread& thread,
                                         proxy::Workers& workers, Pods& pods, Servers& servers,
                                         telemetry::Registry& registry)
    : settings_(settings),
      thread_(thread),
      workers_(workers),
      pods_(pods),
      servers_(servers),
      statistics_(registry) {
  StandBy();
  if (settings.handover_directory.empty()) return;
  service_ = std::make_unique<handover::Service>(
      handover::Context{*this, handover::MakeThreadRuntime(workers), statistics_,
                        IdentityOf(settings), settings.pods.dedicated ? "" : pods.self_pod_uid(),
                        settings.drain_deadline},
      SocketDirectoryOf(settings));
}

// The service is destroyed first, because its threads call this object.
HandoverCoordinator::~HandoverCoordinator() { service_.reset(); }

std::vector<handover::Pods> HandoverCoordinator::Join() {
  StandBy();
  return service_ ? service_->Join() : std::vector<handover::Pods>();
}

void HandoverCoordinator::StandBy() {
  standby_timer_ = thread_.scheduler().After(kLongestStandby, [this] { StopStandingBy(); });
}

void HandoverCoordinator::StopStandingBy() {
  standby_timer_.reset();
  pods_.listeners().StopStandingBy();
  if (const Result<> served = servers_.Serve(); !served) {
    log::Warn(log::kApp, "cannot serve the HTTP ports: {}", served.error().message);
  }
}

std::vector<int> HandoverCoordinator::OwnListeners() const {
  std::vector<int> own = servers_.listeners();
  std::ranges::copy(pods_.listeners().Of(pods_.self_pod_uid()), std::back_inserter(own));
  return own;
}

Result<handover::Pods> HandoverCoordinator::Lend(bool pods, bool own) {
  handover::Pods lent;
  Result<> step;
  if (own) step = DuplicateAll(OwnListeners(), lent.own_listeners);
  for (const auto& [uid, entry] : pods_.pod_registry().entries()) {
    if (!pods || !step) break;
    Result<UniqueFd> netns = inpod::Duplicate(entry.pod->namespace_fd());
    if (!netns) return std::unexpected(netns.error());
    lent.pods.push_back({.info = entry.pod->info(), .netns = std::move(*netns)});
    pods_.listeners().NoteLent(uid);
    step = DuplicateAll(pods_.listeners().Of(uid), lent.pods.back().listeners);
  }
  if (!step) return std::unexpected(step.error());
  return lent;
}

Result<handover::PodsTaken> HandoverCoordinator::Take(handover::Pods theirs) {
  if (on_empty_) return Fail("it is leaving too");
  std::map<std::string, SocketSet> offered;
  for (const handover::Pod& pod : theirs.pods) offered.emplace(pod.info.uid, pod.listeners);
  pods_.Inherit(std::move(theirs.pods));
  StopStandingBy();
  handover::PodsTaken taken{.own_listeners_shared =
                                SocketSet(theirs.own_listeners).HasAnyOf(OwnListeners())};
  for (const auto& [uid, sockets] : offered) {
    if (sockets.HasAnyOf(pods_.listeners().Of(uid))) taken.shared_uids.push_back(uid);
  }
  return taken;
}

void HandoverCoordinator::Leave(std::function<void()> done) {
  on_empty_ = std::move(done);
  standby_timer_.reset();
  pods_.DisconnectFromAgent();
  if (service_) return service_->Leave();
  Drain(/*alone=*/true);
}

void HandoverCoordinator::OnPodsTaken(const handover::PodsTaken& taken) {
  for (const std::string& uid : taken.shared_uids) pods_.listeners().Yield(uid);
  if (taken.own_listeners_shared) {
    servers_.StopListening();
    pods_.listeners().Yield(pods_.self_pod_uid());
  }
  if (!settings_.pods.dedicated) workers_.Retire(pods_.self_pod_uid());
  // The listeners linger for the DNS queries that are in flight.
  CloseListeners(/*linger=*/true, /*spare_lent=*/false);
}

void HandoverCoordinator::Drain(bool alone) {
  if (std::exchange(draining_, true)) return;
  CloseListeners(/*linger=*/false, /*spare_lent=*/!alone);
  workers_.Retire();
}

void HandoverCoordinator::CloseListeners(bool linger, bool spare_lent) {
  if (closing_timer_) return;
  // No other process can have bound the ports of our own namespace.
  const bool steering = pods_.listeners().SteerAway(pods_.self_pod_uid(), spare_lent);
  const Duration wait = steering || linger ? inpod::kSteeringTime : Duration::zero();
  closing_timer_ = thread_.scheduler().After(wait, [this] {
    workers_.CloseListeners(thread_.Posting([this] {
      pods_.listeners().Close();
      workers_.WhenIdle(thread_.Posting(on_empty_));
    }));
  });
}

}  // namespace culvert::app
