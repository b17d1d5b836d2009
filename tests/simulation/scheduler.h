// Chooses from a seed who runs at each step, and moves the clock.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "base/pinned.h"
#include "base/random.h"
#include "base/time.h"
#include "tests/simulation/fiber.h"
#include "tests/support/sim_network.h"

namespace culvert::simulation {

class Scheduler;

// An actor is a worker's loop, an application or a thread. It takes part for as long as it exists.
class Actor : Pinned {
 public:
  explicit Actor(Scheduler& scheduler);
  virtual ~Actor();

  [[nodiscard]] virtual bool Runnable() const = 0;
  virtual void RunStep() = 0;
  // Returns when it becomes runnable by itself.
  [[nodiscard]] virtual Instant Deadline() const { return Instant::max(); }

 protected:
  [[nodiscard]] Scheduler& scheduler() const { return scheduler_; }

 private:
  Scheduler& scheduler_;
};

// A thread runs blocking code, and lets others run only inside the scheduler's blocking calls.
class Thread final : public Actor {
 public:
  Thread(Scheduler& scheduler, std::function<void()> body)
      : Actor(scheduler), fiber_(std::move(body)) {}

  [[nodiscard]] bool finished() const { return fiber_.finished(); }
  // Blocks the calling thread until this one has finished.
  void Join() const;

 private:
  friend Scheduler;

  [[nodiscard]] bool Runnable() const override;
  void RunStep() override;
  [[nodiscard]] Instant Deadline() const override { return deadline_; }

  Fiber fiber_;
  const std::function<bool()>* condition_ = nullptr;
  Instant deadline_ = Instant::max();
};

class Scheduler : Pinned {
 public:
  Scheduler(test::SimNetwork& network, std::uint64_t seed) : network_(network), random_(seed) {}

  // Runs `script` as the first thread, until it returns. A deadlock or a livelock aborts.
  void Run(std::function<void()> script);

  // These four block the calling thread. Await() returns false if the deadline comes first.
  bool Await(const std::function<bool()>& condition, Instant deadline = Instant::max());
  void Sleep(Duration time);
  // Lets the others run, `count` times over.
  void Yield(std::uint64_t count = 1);
  // Waits until nobody else can run without time passing.
  void AwaitIdle();

  [[nodiscard]] Instant now() const { return network_.now(); }
  // Returns a hash of every choice so far.
  [[nodiscard]] std::uint64_t trace() const { return trace_; }

 private:
  friend Actor;
  friend Thread;

  void Step();

  test::SimNetwork& network_;
  Random random_;
  std::vector<Actor*> actors_;
  std::vector<Actor*> runnable_;
  Thread* current_ = nullptr;
  std::uint64_t idle_count_ = 0;
  std::uint64_t trace_ = 0;
  bool idle_ = false;
};

}  // namespace culvert::simulation
