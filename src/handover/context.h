// The parts of the process that the threads of a handover use.
#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <stop_token>
#include <string>
#include <type_traits>
#include <utility>

#include "base/error.h"
#include "base/pinned.h"
#include "handover/messages.h"
#include "handover/runtime.h"
#include "handover/statistics.h"

namespace culvert::handover {

// Every method but Post() is called on the control thread.
class Host : Pinned {
 public:
  virtual ~Host() = default;

  // Runs `task` on the control thread, unless that has stopped.
  virtual void Post(std::move_only_function<void()> task) = 0;

  // Duplicates descriptors: those of the node agent's pods if `pods` is set, and the listeners of
  // our own namespace if `own` is set.
  [[nodiscard]] virtual Result<Pods> Lend(bool pods, bool own) = 0;
  // Takes the predecessor's pods. We must be accepting on whatever the result calls shared.
  [[nodiscard]] virtual Result<PodsTaken> Take(Pods pods) = 0;

  // Tells the predecessor to stop accepting, at once on the listeners that are shared.
  virtual void OnPodsTaken(const PodsTaken& taken) = 0;
  // Stops accepting and asks peers to go elsewhere, because connections may have to end here.
  // Unless we are `alone`, listeners that were lent or borrowed may be shared.
  virtual void Drain(bool alone) = 0;
};

struct Context {
  Host& host;
  std::unique_ptr<Runtime> runtime;
  Statistics& statistics;
  Hello identity;
  std::string unmovable_pod_uid;  // Its sockets are in a namespace that goes with this process.
  Duration deadline{};            // The time from SIGTERM until all that is left is cut.
};

// Runs `task` on the control thread, and waits for its Result. That thread runs nothing once the
// process is stopping, so `task` may outlive the call.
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

}  // namespace culvert::handover
