#include "tests/simulation/process.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "tests/support/sim_engine.h"

namespace culvert::simulation {
namespace {

constexpr Duration kDrainDeadline = std::chrono::seconds(60);
// This is longer than every timeout of the proxy.
constexpr Duration kExitTimeout = std::chrono::minutes(6);

proxy::Options ChooseOptions(Environment& env) {
  proxy::Options options;
  options.worker_count = env.OneIn(6) ? 2 : 1;
  hbone::Settings& hbone = options.hbone;
  hbone.max_stream_window = static_cast<std::uint32_t>(env.Size(8));
  hbone.connection_window = 1U << (16 + env.random.Below(8));
  if (env.OneIn(10)) hbone.max_pooled_streams = 2 + static_cast<std::uint32_t>(env.random.Below(3));
  hbone.pool_idle_timeout = env.pool_idle_timeout;
  // A ping that falls due while a tunnel is on offer makes the exported state stale.
  if (env.OneIn(3)) hbone.ping_interval = env.pool_idle_timeout / 8;
  return options;
}

}  // namespace

// This is one pod's network namespace, as this process reaches it.
class Process::PodNetwork final : public inpod::Network {
 public:
  PodNetwork(Environment& environment, test::ProcessId process, const IpAddress& ip)
      : environment_(environment), process_(process), ip_(ip) {}

  [[nodiscard]] Result<UniqueFd> OpenSocket(const inpod::Pod& /*pod*/,
                                            const inpod::SocketOptions& /*options*/,
                                            const inpod::DialRequest& request) const override {
    UniqueFd fd(environment_.network.Open(process_, {ip_, kDialPort}));
    test::SimSocket& socket = environment_.network.SocketOf(fd.get());
    socket.reset_on_close = true;
    socket.capacity = environment_.Size(6);
    if (environment_.OneIn(3)) socket.round_trip = std::chrono::milliseconds(20);
    if (request.original_source) socket.local.ip = request.original_source->ip;
    return fd;
  }
  [[nodiscard]] Result<SocketAddress> OriginalDestination(int fd,
                                                          Family /*family*/) const override {
    return environment_.network.SocketOf(fd).destination;
  }
  [[nodiscard]] Result<SocketAddress> LocalAddress(int fd) const override {
    return environment_.network.SocketOf(fd).local;
  }
  [[nodiscard]] inpod::IpOptions ReadIpOptions(int /*fd*/) const override { return {}; }
  [[nodiscard]] std::optional<IpAddress> DefaultSource(
      const inpod::Pod& /*pod*/, const SocketAddress& /*destination*/) const override {
    return ip_;
  }
  [[nodiscard]] bool HasAddress(const inpod::Pod& /*pod*/, const IpAddress& ip) const override {
    return ip == ip_;
  }

 private:
  static constexpr std::uint16_t kDialPort = 50'000;

  Environment& environment_;
  test::ProcessId process_;
  IpAddress ip_;
};

// Each of its steps is one turn of the worker's loop.
class Process::WorkerThread final : public Actor {
 public:
  WorkerThread(Process& process, std::size_t index, std::unique_ptr<test::SimEngine> engine)
      : Actor(process.environment_.scheduler),
        process_(process),
        engine_(*engine),
        loop_(std::move(engine)),
        worker_(loop_, process.shared_, process.workers_, index) {}

  [[nodiscard]] bool Runnable() const override { return engine_.HasWork(); }
  void RunStep() override {
    if (process_.environment_.OneIn(200)) process_.SetShortOfMemory(!process_.short_of_memory_);
    loop_.RunOnce();
  }
  [[nodiscard]] Instant Deadline() const override { return engine_.deadline(); }

  [[nodiscard]] proxy::Worker& worker() { return worker_; }
  void VerifyNothingHeld() const { EXPECT_EQ(loop_.open_descriptors(), 0U); }

 private:
  Process& process_;
  test::SimEngine& engine_;
  io::Loop loop_;
  proxy::Worker worker_;
};

class Process::WorkerRuntime final : public handover::Runtime {
 public:
  WorkerRuntime(Scheduler& scheduler, const proxy::WorkerSet& workers)
      : scheduler_(scheduler), workers_(workers) {}

  [[nodiscard]] std::size_t WorkerCount() const override { return workers_.workers.size(); }
  [[nodiscard]] std::vector<std::size_t> WorkerLoads() const override {
    std::vector<std::size_t> loads;
    loads.reserve(workers_.loads.size());
    for (const proxy::Load& load : workers_.loads) loads.push_back(load.flows);
    return loads;
  }
  void AwaitWorker(std::size_t index, WorkerTask task) override {
    bool done = false;
    workers_.workers.at(index)->Post(
        [&task, &done](proxy::Worker& worker) { task(worker, [&done] { done = true; }); });
    scheduler_.Await([&done] { return done; });
  }
  [[nodiscard]] Instant Now() const override { return scheduler_.now(); }
  bool Sleep(const std::stop_token& stop, Duration time) override {
    return !scheduler_.Await([&stop] { return stop.stop_requested(); }, Now() + time);
  }

 private:
  Scheduler& scheduler_;
  const proxy::WorkerSet& workers_;
};

Process::Process(Environment& environment, Fabric& fabric, const NodeSpec& node)
    : environment_(environment),
      fabric_(fabric),
      node_(node),
      id_(++environment.last_process),
      shared_{ChooseOptions(environment), telemetry::TrafficMetrics(registry_),
              proxy::Metrics(registry_), dns::Metrics(registry_),
              [this](const SpiffeId& identity) { SendCredentials(identity); }},
      context_{.host = *this,
               .runtime = std::make_unique<WorkerRuntime>(environment.scheduler, workers_),
               .statistics = statistics_,
               .identity = {.namespace_id = static_cast<std::uint64_t>(id_)},
               .deadline = kDrainDeadline} {
  workers_.loads = std::vector<proxy::Load>(shared_.options.worker_count);
  for (proxy::Load& load : workers_.loads) {
    load.cpu_time = [] { return Duration::zero(); };
    auto engine = std::make_unique<test::SimEngine>(environment.network, id_, environment.random());
    if (environment.OneIn(3)) engine->LimitReceiveBuffers(1 + environment.random.Below(2));
    threads_.push_back(std::make_unique<WorkerThread>(*this, threads_.size(), std::move(engine)));
    workers_.workers.push_back(&threads_.back()->worker());
  }
  const auto& mesh = node.meshes.at(environment.OneIn(4) ? 1 : 0);
  Broadcast([mesh](proxy::Worker& worker) { worker.SetMesh(mesh); });
  for (const PodSpec& pod : node.pods) AddPod(pod);
}

Process::~Process() = default;

void Process::AddPod(const PodSpec& spec) {
  networks_.push_back(std::make_unique<PodNetwork>(environment_, id_, spec.ip));
  const auto pod = std::make_shared<const inpod::Pod>(
      inpod::PodInfo{spec.name, spec.name, "ns", spec.name}, UniqueFd(), 0, *networks_.back());
  Broadcast([pod, usage = usages_.emplace_back(std::make_shared<proxy::Usage>())](
                proxy::Worker& worker) { worker.AddPod(pod, /*transparent=*/true, usage); });
  // Otherwise the first connection that needs the certificate waits for it.
  if (environment_.OneIn(2)) SendCredentials(spec.identity);
  workers_.workers[environment_.random.Below(workers_.workers.size())]->Post(
      [pod, listeners = fabric_.ListenersOf(spec.ip, id_)](proxy::Worker& worker) mutable {
        worker.Listen(pod, std::move(listeners));
      });
}

// Each pod then seems to hold five eighths of the budget. That slows it, and refuses nothing.
void Process::SetShortOfMemory(bool short_of_memory) {
  if (std::exchange(short_of_memory_, short_of_memory) == short_of_memory) return;
  const std::int64_t ballast = shared_.budget.capacity().bytes / 8 * 5;
  const proxy::Amount change{.bytes = short_of_memory ? ballast : -ballast};
  shared_.budget.used().Add(change);
  for (const std::shared_ptr<proxy::Usage>& usage : usages_) usage->Add(change);
}

void Process::SendCredentials(const SpiffeId& identity) {
  const PodSpec& pod = *std::ranges::find(node_.pods, identity, &PodSpec::identity);
  Broadcast(
      [&pod](proxy::Worker& worker) { worker.SetCredentials(pod.identity, pod.credentials); });
}

void Process::Broadcast(const std::function<void(proxy::Worker&)>& message) {
  for (proxy::Worker* worker : workers_.workers) worker->Post(message);
}

void Process::Kill() {
  environment_.network.Kill(id_);
  stop_.request_stop();
}

bool Process::Idle() const {
  return std::ranges::all_of(workers_.loads,
                             [](const proxy::Load& load) { return load.flows == 0; });
}

void Process::AwaitQuietWorkers() {
  environment_.scheduler.Await([this] {
    return std::ranges::none_of(threads_, [](const auto& thread) { return thread->Runnable(); });
  });
}

void Process::Exit() {
  Scheduler& scheduler = environment_.scheduler;
  AwaitQuietWorkers();
  if (!dead()) {
    EXPECT_TRUE(scheduler.Await([this] { return Idle(); }, scheduler.now() + kExitTimeout))
        << "a process never lets go of a connection or a tunnel";
  }
  Broadcast([](proxy::Worker& worker) { worker.Stop(); });
  AwaitQuietWorkers();
  for (const auto& thread : threads_) thread->VerifyNothingHeld();
  SetShortOfMemory(false);
  const proxy::Amount charged = shared_.budget.used().Read();
  EXPECT_EQ(charged.bytes, 0);
  EXPECT_EQ(charged.descriptors, 0);
  EXPECT_TRUE(Idle());
}

// The control thread gets to the task some steps later.
void Process::Post(std::move_only_function<void()> task) {
  environment_.scheduler.Yield(environment_.random.Below(4));
  task();
}

Result<handover::Pods> Process::Lend(bool /*pods*/, bool /*own*/) {
  handover::Pods lent;
  for (const PodSpec& spec : node_.pods) {
    inpod::Listeners listeners = fabric_.ListenersOf(spec.ip, id_);
    // An unconnected socket stands in for the namespace.
    handover::Pod& pod = lent.pods.emplace_back(handover::Pod{
        .info = {.uid = spec.name}, .netns = UniqueFd(environment_.network.Open(id_))});
    for (UniqueFd* fd : {&listeners.outbound, &listeners.plaintext, &listeners.hbone}) {
      pod.listeners.push_back(std::move(*fd));
    }
  }
  return lent;
}

Result<handover::PodsTaken> Process::Take(handover::Pods pods) {
  handover::PodsTaken taken;
  for (const handover::Pod& pod : pods.pods) taken.shared_uids.push_back(pod.info.uid);
  return taken;
}

void Process::OnPodsTaken(const handover::PodsTaken& taken) {
  for (const std::string& uid : taken.shared_uids) {
    Broadcast([uid](proxy::Worker& worker) { worker.StopAccepting(uid); });
  }
}

void Process::Drain(bool /*alone*/) {
  if (std::exchange(draining_, true)) return;
  Broadcast([](proxy::Worker& worker) {
    worker.CloseListeners([] {});
    worker.Retire(std::nullopt);
  });
}

}  // namespace culvert::simulation
