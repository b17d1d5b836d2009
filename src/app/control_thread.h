// The thread that runs everything but traffic.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "base/pinned.h"
#include "control/scheduler.h"

namespace culvert::app {

class ControlThread : Pinned {
 public:
  using Task = std::move_only_function<void()>;

  // From here on SIGTERM and SIGINT are held for OnSignal(), and SIGPIPE is ignored.
  ControlThread();
  ~ControlThread();

  [[nodiscard]] boost::asio::io_context& io();
  [[nodiscard]] control::Scheduler& scheduler();

  // Any thread may call it. A task that is still queued when Run() returns never runs.
  void Post(Task task);
  // Returns a callback that posts `task`. Another thread may call it once.
  [[nodiscard]] Task Posting(Task task);
  void OnSignal(std::function<void(int number)> handler);

  // Makes the calling thread the control thread, until Stop().
  void Run();
  void Stop();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

// Blocks SIGTERM and SIGINT until ControlThread::Run(), so that threads started meanwhile get none.
void HoldStopSignals();

// Returns a seed for jitter, which differs between processes.
[[nodiscard]] std::uint64_t RandomSeed();

}  // namespace culvert::app
