#include "proxy/worker/threads.h"

#include <pthread.h>

#include <ctime>
#include <mutex>
#include <utility>

#include "base/check.h"
#include "base/signal_stack.h"
#include "io/watchdog.h"

namespace culvert::proxy {
namespace {

constexpr Duration kLongTurn = std::chrono::milliseconds(10);

// Any thread may call the result, for as long as the calling thread lives.
std::function<Duration()> OwnCpuClock() {
  clockid_t clock{};
  CULVERT_CHECK(pthread_getcpuclockid(pthread_self(), &clock) == 0);
  return [clock] {
    timespec time{};
    if (clock_gettime(clock, &time) != 0) return Duration::zero();
    return Duration(std::chrono::seconds(time.tv_sec)) + Duration(time.tv_nsec);
  };
}

// Engines are made one at a time: rings compete for locked memory, and one that fails gives its own
// back first.
Result<std::unique_ptr<io::Engine>> MakeEngineSerially(io::EngineKind kind) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return io::MakeEngine(kind);
}

}  // namespace

WorkerThreads::WorkerThreads(WorkerSet& worker_set, std::size_t count)
    : workers_(worker_set),
      outcomes_(count),
      started_(static_cast<std::ptrdiff_t>(count)),
      stopped_(static_cast<std::ptrdiff_t>(count)) {
  workers_.workers.assign(count, nullptr);
  workers_.loads = std::vector<Load>(count);
}

Result<std::unique_ptr<WorkerThreads>> WorkerThreads::Start(io::EngineKind engine, Shared& shared,
                                                            WorkerSet& worker_set) {
  const std::size_t count = shared.options.worker_count;
  std::unique_ptr<WorkerThreads> threads(new WorkerThreads(worker_set, count));
  for (std::size_t index = 0; index < count; ++index) {
    threads->threads_.emplace_back(&WorkerThreads::Run, threads.get(), engine, std::ref(shared),
                                   index);
  }
  threads->started_.wait();
  for (const Result<>& outcome : threads->outcomes_) {
    if (!outcome) return std::unexpected(outcome.error());
  }
  return threads;
}

WorkerThreads::~WorkerThreads() {
  for (Worker* worker : workers_.workers) {
    if (worker != nullptr) worker->Post([](Worker& self) { self.Stop(); });
  }
  for (std::thread& thread : threads_) thread.join();
}

// An engine belongs to the thread that makes it.
void WorkerThreads::Run(io::EngineKind engine, Shared& shared, std::size_t index) {
  pthread_setname_np(pthread_self(), fmt::format("worker-{}", index).c_str());
  Result<std::unique_ptr<io::Engine>> made = MakeEngineSerially(engine);
  if (!made) {
    outcomes_[index] = std::unexpected(made.error());
    stopped_.count_down();
    started_.count_down();
    return;
  }
  const SignalStack signal_stack;
  const io::Watchdog watchdog;
  io::Loop loop(std::move(*made));
  Worker worker(loop, shared, workers_, index);
  workers_.workers[index] = &worker;
  workers_.loads[index].cpu_time = OwnCpuClock();
  started_.count_down();
  Load& load = workers_.loads[index];
  while (!worker.stopped()) {
    const io::Loop::Turn turn = loop.RunOnce();
    if (turn.yielded) load.yields.fetch_add(1, std::memory_order_relaxed);
    if (turn.length > kLongTurn) load.long_turns.fetch_add(1, std::memory_order_relaxed);
  }
  // Others may post to this worker until they too have stopped. One more turn takes what they sent.
  stopped_.arrive_and_wait();
  loop.Post([] {});
  loop.RunOnce();
}

}  // namespace culvert::proxy
