// What the threads of a handover use of the rest of the process.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <future>
#include <mutex>
#include <stop_token>
#include <string>
#include <type_traits>
#include <utility>

#include "base/error.h"
#include "base/pinned.h"
#include "handover/messages.h"
#include "handover/statistics.h"
#include "proxy/worker/worker.h"
#include "proxy/workers.h"

namespace culvert::handover {

// All but Post() is called on the control thread.
class Host : Pinned {
 public:
  virtual ~Host() = default;

  // Runs `task` on the control thread, unless that has stopped.
  virtual void Post(std::move_only_function<void()> task) = 0;

  // Second descriptors for what we hold: with `pods`, the agent's; with `own`, our namespace's.
  [[nodiscard]] virtual Result<Pods> Lend(bool pods, bool own) = 0;
  // Another process is leaving. We must be accepting on whatever the answer calls shared.
  [[nodiscard]] virtual Result<PodsTaken> Take(Pods pods) = 0;

  // We are leaving. Stop accepting, at once on the listeners that are shared.
  virtual void OnPodsTaken(const PodsTaken& taken) = 0;
  // Connections may have to end here: stop accepting, and ask peers to go elsewhere.
  // Unless we are `alone`, listeners that were lent or borrowed may be another's too.
  virtual void Drain(bool alone) = 0;
};

struct Context {
  Host& host;
  proxy::Workers& workers;
  Statistics& statistics;
  Hello identity;
  std::string fixed_pod_uid;  // Its sockets are in a namespace that goes with this process.
  Duration deadline{};        // From SIGTERM until all that is left is cut.
};

// Runs `task` on a worker, and waits for its result.
template <typename Task>
auto OnWorker(const Context& context, std::size_t index, Task task) {
  std::packaged_task<std::invoke_result_t<Task&, proxy::Worker&>(proxy::Worker&)> job(
      std::move(task));
  auto result = job.get_future();
  context.workers.Post(index, std::move(job));
  return result.get();
}

// Likewise on the control thread, which runs nothing once the process is stopping. So `task`, which
// returns a Result, may outlive the call.
template <typename Task>
auto OnControlThread(const Context& context, const std::stop_token& stop, Task task) {
  using Outcome = std::invoke_result_t<Task&>;
  std::packaged_task<Outcome()> job(std::move(task));
  std::future<Outcome> result = job.get_future();
  context.host.Post(std::move(job));
  while (result.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready) {
    if (stop.stop_requested()) return Outcome(Fail("this process is stopping"));
  }
  return result.get();
}

// Returns early, and false, if a stop is requested.
inline bool Rest(const std::stop_token& stop, Duration time) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace culvert::handover
