#include "tests/simulation/scheduler.h"

#include <algorithm>
#include <chrono>

#include "base/check.h"

namespace culvert::simulation {
namespace {

constexpr std::uint64_t kMaxSteps = 5'000'000;
// Most steps take microseconds. A few take milliseconds, as when a thread is preempted, so that
// some connections do not quiesce before the exporter's timeout.
constexpr std::uint64_t kStepMicroseconds = 40;
constexpr std::uint64_t kLongStepMicroseconds = 6000;
constexpr std::uint64_t kStepsPerLongStep = 200;

}  // namespace

Actor::Actor(Scheduler& scheduler) : scheduler_(scheduler) { scheduler_.actors_.push_back(this); }

Actor::~Actor() { std::erase(scheduler_.actors_, this); }

void Thread::Join() const {
  scheduler().Await([this] { return finished(); });
}

bool Thread::Runnable() const {
  return !finished() &&
         (condition_ == nullptr || deadline_ <= scheduler().now() || (*condition_)());
}

void Thread::RunStep() {
  scheduler().current_ = this;
  condition_ = nullptr;
  deadline_ = Instant::max();
  fiber_.Resume();
  scheduler().current_ = nullptr;
}

void Scheduler::Run(std::function<void()> script) {
  const Thread first(*this, std::move(script));
  for (std::uint64_t steps = 0; !first.finished(); ++steps) {
    const bool livelocked = steps == kMaxSteps;
    CULVERT_CHECK(!livelocked);
    Step();
  }
}

void Scheduler::Step() {
  runnable_.clear();
  for (Actor* actor : actors_) {
    if (actor->Runnable()) runnable_.push_back(actor);
  }
  const bool was_idle = std::exchange(idle_, runnable_.empty());
  if (!idle_) {
    const std::uint64_t choice = random_.Below(runnable_.size());
    trace_ = Random(trace_ + runnable_.size() + (choice << 8U))();
    runnable_[choice]->RunStep();
    const bool is_long = random_.Below(kStepsPerLongStep) == 0;
    const std::uint64_t time = random_.Below(is_long ? kLongStepMicroseconds : kStepMicroseconds);
    network_.AdvanceTo(now() + std::chrono::microseconds(time));
  } else if (!was_idle) {
    ++idle_count_;
  } else {
    Instant next = Instant::max();
    for (const Actor* actor : actors_) next = std::min(next, actor->Deadline());
    const bool deadlocked = next == Instant::max();
    CULVERT_CHECK(!deadlocked);
    network_.AdvanceTo(next);
  }
}

bool Scheduler::Await(const std::function<bool()>& condition, Instant deadline) {
  CULVERT_CHECK(current_ != nullptr);
  current_->condition_ = &condition;
  current_->deadline_ = deadline;
  current_->fiber_.Suspend();
  return condition();
}

void Scheduler::Sleep(Duration time) {
  Await([] { return false; }, now() + time);
}

void Scheduler::Yield(std::uint64_t count) {
  for (; count > 0; --count) Await([] { return true; });
}

void Scheduler::AwaitIdle() {
  Await([this, before = idle_count_] { return idle_count_ != before; });
}

}  // namespace culvert::simulation
