#include "proxy/workers.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/log.h"
#include "proxy/worker/threads.h"

namespace culvert::proxy {
namespace {

// Calls `done` on whichever thread is the last of `count` to arrive.
class Countdown {
 public:
  Countdown(std::size_t count, Workers::Done done) : left_(count), done_(std::move(done)) {}

  void Arrive() {
    if (left_.fetch_sub(1) == 1 && done_) done_();
  }

 private:
  std::atomic<std::size_t> left_;
  Workers::Done done_;
};

template <typename Message>
void Broadcast(const WorkerSet& worker_set, const Message& message) {
  for (Worker* worker : worker_set.workers) worker->Post(message);
}

void AddLoadMetrics(telemetry::Registry& registry, const std::weak_ptr<const WorkerSet>& weak_set) {
  const auto each_worker = [weak_set](double (*read)(const Load&)) {
    return [weak_set, read](auto& family) {
      const std::shared_ptr<const WorkerSet> worker_set = weak_set.lock();
      if (!worker_set) return;
      for (std::size_t index = 0; const Load& load : worker_set->loads) {
        family.Add({{"worker", std::to_string(index++)}}).Increment(read(load));
      }
    };
  };
  registry.AddCollector<prometheus::Counter>(
      "culvert_worker_cpu_seconds_total", "Processor time that each worker thread has used.",
      each_worker(
          [](const Load& load) { return std::chrono::duration<double>(load.cpu_time()).count(); }));
  registry.AddCollector<prometheus::Counter>(
      "culvert_worker_yields_total", "Times that a pod's work waited for a quieter pod's.",
      each_worker([](const Load& load) { return static_cast<double>(load.yields.load()); }));
  registry.AddCollector<prometheus::Counter>(
      "culvert_worker_long_turns_total", "Turns of a worker's loop that took over 10 ms.",
      each_worker([](const Load& load) { return static_cast<double>(load.long_turns.load()); }));
  registry.AddCollector<prometheus::Gauge>(
      "culvert_worker_connections", "Connections and tunnels that each worker holds.",
      each_worker([](const Load& load) { return static_cast<double>(load.flows.load()); }));
}

void AddBudgetMetrics(telemetry::Registry& registry, const std::weak_ptr<NodeBudget>& weak_budget) {
  const auto add = [&](const char* name, const char* help, std::int64_t (*read)(NodeBudget&)) {
    registry.AddValue({name, help, telemetry::MetricType::Gauge}, [weak_budget, read] {
      const std::shared_ptr<NodeBudget> budget = weak_budget.lock();
      return budget ? static_cast<double>(read(*budget)) : 0.0;
    });
  };
  add("culvert_memory_budget_bytes", "Memory that all pods together may hold.",
      [](NodeBudget& budget) { return budget.capacity().bytes; });
  add("culvert_memory_budget_used_bytes", "Memory that is charged to pods.",
      [](NodeBudget& budget) { return budget.used().Read().bytes; });
  add("culvert_socket_memory_bytes", "Memory that the kernel holds in the proxy's sockets.",
      [](NodeBudget& budget) { return budget.used().socket_bytes().load(); });
  add("culvert_descriptor_budget", "File descriptors that all pods together may hold.",
      [](NodeBudget& budget) { return budget.capacity().descriptors; });
  add("culvert_descriptor_budget_used", "File descriptors that are charged to pods.",
      [](NodeBudget& budget) { return budget.used().Read().descriptors; });
}

}  // namespace

struct Workers::State {
  State(Options options, telemetry::Registry& registry, DemandCredentials demand)
      : shared{std::move(options), telemetry::TrafficMetrics(registry), Metrics(registry),
               dns::Metrics(registry), std::move(demand)} {}

  Result<> StartThreads();
  // Returns the worker that listens for the fewest pods.
  [[nodiscard]] std::size_t ChooseListeningWorker() const;

  Shared shared;
  WorkerSet worker_set;
  io::EngineKind engine = io::EngineKind::kIoUring;
  std::unordered_map<std::string, std::size_t> listening_workers;
  std::unique_ptr<WorkerThreads> threads;
};

Result<> Workers::State::StartThreads() {
  const std::optional<io::EngineKind> forced = shared.options.engine;
  engine = forced.value_or(io::EngineKind::kIoUring);
  Result<std::unique_ptr<WorkerThreads>> started = WorkerThreads::Start(engine, shared, worker_set);
  std::string why = forced ? "as CULVERT_IO_ENGINE asks" : "over epoll";
  if (!started && !forced) {
    why = fmt::format("over io_uring, which failed: {}", started.error().message);
    engine = io::EngineKind::kEpoll;
    started = WorkerThreads::Start(engine, shared, worker_set);
  }
  if (!started) {
    return FailWith(fmt::format("cannot use the I/O engine {}{}", io::EngineName(engine),
                                forced ? ", which CULVERT_IO_ENGINE asks for" : ""),
                    started.error());
  }
  threads = std::move(*started);
  log::Info(log::kProxy, "chose the I/O engine {} {}; workers: {}", io::EngineName(engine), why,
            worker_set.workers.size());
  return {};
}

std::size_t Workers::State::ChooseListeningWorker() const {
  std::vector<std::size_t> counts(worker_set.workers.size());
  for (const auto& [uid, index] : listening_workers) ++counts[index];
  return static_cast<std::size_t>(std::ranges::min_element(counts) - counts.begin());
}

Workers::Workers(std::shared_ptr<State> state) : state_(std::move(state)) {}

Workers::~Workers() = default;

Result<std::unique_ptr<Workers>> Workers::Start(Options options, telemetry::Registry& registry,
                                                DemandCredentials demand,
                                                DemandAddress demand_address) {
  auto state = std::make_shared<State>(std::move(options), registry, std::move(demand));
  // Only the control thread ever locks it, so the state ends with the Workers.
  const std::weak_ptr<const WorkerSet> worker_set =
      std::shared_ptr<const WorkerSet>(state, &state->worker_set);
  if (demand_address) {
    state->worker_set.demand_resource = [worker_set, ask = std::move(demand_address)](
                                            std::size_t index, const std::string& name) {
      ask(name, [worker_set, index, name] {
        const std::shared_ptr<const WorkerSet> locked = worker_set.lock();
        if (!locked) return;
        locked->workers[index]->Post([name](Worker& worker) { worker.OnResourceAnswered(name); });
      });
    };
  }
  if (Result<> started = state->StartThreads(); !started) return std::unexpected(started.error());
  registry.AddValue(
      {"culvert_io_engine", "1 for the I/O engine in use.", telemetry::MetricType::Gauge},
      [] { return 1.0; }, {{"engine", std::string(io::EngineName(state->engine))}});
  AddLoadMetrics(registry, worker_set);
  AddBudgetMetrics(registry, std::shared_ptr<NodeBudget>(state, &state->shared.budget));
  return std::unique_ptr<Workers>(new Workers(std::move(state)));
}

io::EngineKind Workers::engine() const { return state_->engine; }

void Workers::SetMesh(std::shared_ptr<const mesh::Snapshot> mesh) {
  Broadcast(state_->worker_set, [next = std::move(mesh)](Worker& worker) { worker.SetMesh(next); });
}

void Workers::SetCredentials(const SpiffeId& identity, const Result<CredentialsPtr>& credentials) {
  Broadcast(state_->worker_set,
            [=](Worker& worker) { worker.SetCredentials(identity, credentials); });
}

void Workers::ExpectRoots(const SpiffeId& identity, const tls::RootsPtr& roots) {
  Broadcast(state_->worker_set, [=](Worker& worker) { worker.ExpectRoots(identity, roots); });
}

void Workers::ForgetCredentials(const SpiffeId& identity) {
  Broadcast(state_->worker_set, [identity](Worker& worker) { worker.ForgetCredentials(identity); });
}

void Workers::SetRevocations(std::shared_ptr<const tls::RevocationList> revocations) {
  Broadcast(state_->worker_set,
            [list = std::move(revocations)](Worker& worker) { worker.SetRevocations(list); });
}

void Workers::AddPod(const inpod::PodPtr& pod, bool transparent) {
  Broadcast(state_->worker_set, [pod, transparent, usage = std::make_shared<Usage>()](
                                    Worker& worker) { worker.AddPod(pod, transparent, usage); });
}

// Every worker knows the pod by the time that one can pass it a socket.
void Workers::Listen(inpod::PodPtr pod, inpod::Listeners listeners) {
  const std::size_t index = state_->ChooseListeningWorker();
  state_->listening_workers[pod->uid()] = index;
  state_->worker_set.workers[index]->Post(
      [pod = std::move(pod), listeners = std::move(listeners)](Worker& worker) mutable {
        worker.Listen(pod, std::move(listeners));
      });
}

void Workers::RemovePod(const std::string& uid, Done done) {
  state_->listening_workers.erase(uid);
  const auto removed =
      std::make_shared<Countdown>(state_->worker_set.workers.size(), std::move(done));
  Broadcast(state_->worker_set, [uid, removed](Worker& worker) {
    worker.RemovePod(uid, [removed] { removed->Arrive(); });
  });
}

void Workers::StopAccepting(const std::string& uid) {
  Broadcast(state_->worker_set, [uid](Worker& worker) { worker.StopAccepting(uid); });
}

void Workers::CloseListeners(Done done) {
  const auto closed = std::make_shared<Countdown>(count(), std::move(done));
  Broadcast(state_->worker_set,
            [closed](Worker& worker) { worker.CloseListeners([closed] { closed->Arrive(); }); });
}

void Workers::Retire(const std::optional<std::string>& uid) {
  Broadcast(state_->worker_set, [uid](Worker& worker) { worker.Retire(uid); });
}

void Workers::WhenIdle(Done done) {
  const auto idle = std::make_shared<Countdown>(count(), std::move(done));
  Broadcast(state_->worker_set,
            [idle](Worker& worker) { worker.WhenIdle([idle] { idle->Arrive(); }); });
}

std::size_t Workers::count() const { return state_->worker_set.workers.size(); }

std::vector<std::size_t> Workers::Loads() const {
  std::vector<std::size_t> loads;
  loads.reserve(count());
  for (const Load& load : state_->worker_set.loads)
    loads.push_back(load.flows.load(std::memory_order_relaxed));
  return loads;
}

void Workers::Post(std::size_t index, std::move_only_function<void(Worker&)> message) {
  state_->worker_set.workers.at(index)->Post(std::move(message));
}

void Workers::Inspect(std::move_only_function<void(Inspection)> done) {
  const auto parts = std::make_shared<std::vector<Inspection>>(count());
  const auto merge =
      std::make_shared<Countdown>(count(), [parts, done = std::move(done)]() mutable {
        Inspection all;
        for (Inspection& part : *parts) {
          std::ranges::move(part.connections, std::back_inserter(all.connections));
          std::ranges::move(part.tunnels, std::back_inserter(all.tunnels));
          std::ranges::move(part.refusals, std::back_inserter(all.refusals));
        }
        std::ranges::stable_sort(all.refusals, {}, &RefusalStatus::time);
        done(std::move(all));
      });
  for (std::size_t index = 0; index < count(); ++index) {
    Post(index, [parts, merge, index](Worker& worker) {
      worker.Inspect([parts, merge, index](Inspection part) {
        (*parts)[index] = std::move(part);
        merge->Arrive();
      });
    });
  }
}

}  // namespace culvert::proxy
