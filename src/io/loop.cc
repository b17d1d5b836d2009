#include "io/loop.h"

#include <algorithm>
#include <utility>

#include "io/watchdog.h"

namespace culvert::io {

void Timer::StartAt(Instant deadline) {
  Cancel();
  deadline_ = deadline;
  loop_.timers_.insert(*this);
}

// The delay is at least one tick, so that a timer that restarts itself cannot hold the turn. It is
// also capped, so that no setting can overflow the deadline.
void Timer::Start(Duration delay) {
  constexpr Duration kLongest = std::chrono::years(100);
  StartAt(loop_.now() + std::clamp(delay, Duration(1), kLongest));
}

Loop::Loop(std::unique_ptr<Engine> engine)
    : engine_(std::move(engine)), now_(engine_->Now()), random_(engine_->Seed()) {}

Loop::~Loop() {
  while (open_descriptors_ > 0 || !tasks_.empty()) RunOnce();
}

void Loop::RunOnce() {
  engine_->Wait(TimeToWait());
  const Watchdog::Turn turn;
  now_ = engine_->Now();
  engine_->Dispatch();
  RunMessages();
  RunTimers();
  while (!tasks_.empty()) PopFront(tasks_).RunTask();
}

void Loop::Post(Message message) {
  const std::scoped_lock lock(messages_mutex_);
  messages_.push_back(std::move(message));
  // This happens under the lock, so that a message that ends the loop cannot run before this call
  // is done.
  if (!has_messages_.exchange(true)) engine_->Wake();
}

std::optional<Duration> Loop::TimeToWait() {
  if (!tasks_.empty()) return Duration::zero();
  if (timers_.empty()) return std::nullopt;
  // Measuring from the start of the turn saves reading the clock. A timer is late by that turn.
  return std::max(Duration(timers_.begin()->deadline_ - now_), Duration::zero());
}

void Loop::RunMessages() {
  if (!has_messages_.load()) return;
  std::vector<Message> batch;
  {
    const std::scoped_lock lock(messages_mutex_);
    batch.swap(messages_);
    has_messages_ = false;
  }
  for (Message& message : batch) std::exchange(message, nullptr)();
}

void Loop::RunTimers() {
  while (!timers_.empty() && timers_.begin()->deadline_ <= now_) {
    Timer& timer = *timers_.begin();
    timer.Cancel();
    // The callback is copied, because it may destroy the timer.
    const std::function<void()> on_expiry = timer.on_expiry_;
    on_expiry();
  }
}

}  // namespace culvert::io
