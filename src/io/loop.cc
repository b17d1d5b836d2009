#include "io/loop.h"

#include <algorithm>
#include <utility>

#include "io/watchdog.h"

namespace culvert::io {
namespace {

// While owners compete, a read is halved until it is no larger. So whole frames stay whole.
constexpr std::size_t kContendedReadBytes = 64 * kKiB;

}  // namespace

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
  while (open_descriptors_ > 0 || !tasks_.empty() || scheduler_.pending()) RunOnce();
}

// Light owners share a turn. Their requests reach the kernel before a heavy owner's slot begins.
Loop::Turn Loop::RunOnce() {
  const bool backlog = scheduler_.pending();
  List<Descriptor> ready;
  engine_->Wait(TimeToWait(), ready);
  const Watchdog::Turn watched;
  now_ = engine_->Now();
  const Instant began = backlog ? turn_ended_ : now_;
  if (backlog) scheduler_.ChargeLastSlot(now_ - began);
  TakeReady(ready);
  Turn turn;
  Instant slot_began = now_;
  for (bool first = true;; first = false) {
    Scheduler::Queue* queue = scheduler_.BeginSlot(now_);
    const OwnerScope scope(*this, queue != nullptr ? queue->id : kNoOwner);
    if (queue != nullptr) ReportFor(*queue, slot_began + scheduler_.slot_length());
    const bool had_messages = RunMessages();
    // The owner does not pay for the others' messages and timers.
    if ((first && RunTimers()) || had_messages) slot_began = engine_->Now();
    tasks_end_.reset();
    slot_over_ = false;
    while (!tasks_.empty()) PopFront(tasks_).RunTask();
    turn_ended_ = engine_->Now();
    const bool cut_short = scheduler_.EndSlot(turn_ended_ - std::exchange(slot_began, turn_ended_));
    turn.yielded = turn.yielded || (cut_short && scheduler_.contended());
    if (cut_short || had_messages || has_messages() || !scheduler_.NextIsLight() ||
        turn_ended_ - now_ >= scheduler_.slot_length()) {
      break;
    }
  }
  turn.length = turn_ended_ - began;
  return turn;
}

// A cancellation does not wait, so that closing and freezing take the same few turns under any
// load.
void Loop::TakeReady(List<Descriptor>& ready) {
  while (!ready.empty()) {
    Descriptor& descriptor = PopFront(ready);
    if (descriptor.cancelled()) {
      engine_->Report(descriptor);
    } else {
      scheduler_.Add(descriptor, now_);
    }
  }
}

// An owner gets no new input until it has dealt with the old.
void Loop::ReportFor(Scheduler::Queue& queue, Instant end) {
  if (!queue.tasks.empty()) return tasks_.splice(tasks_.begin(), queue.tasks);
  while (!queue.empty()) {
    engine_->Report(PopFront(queue.late.empty() ? queue.ready : queue.late));
    if (!queue.empty() && engine_->Now() >= end) return;
  }
}

bool Loop::SlotIsOver() {
  if (slot_over_) return true;
  const Instant now = engine_->Now();
  if (!tasks_end_) tasks_end_ = now + scheduler_.slot_length();
  return slot_over_ = now >= *tasks_end_;
}

std::size_t Loop::ReadSize(std::size_t room) const {
  while (scheduler_.contended() && room > kContendedReadBytes) room /= 2;
  return room;
}

void Loop::Post(Message message) {
  const std::scoped_lock lock(messages_mutex_);
  messages_.push_back(std::move(message));
  // This happens under the lock, so that a message that ends the loop cannot run before this call
  // is done.
  if (!has_messages_.exchange(true)) engine_->Wake();
}

std::optional<Duration> Loop::TimeToWait() {
  if (!tasks_.empty() || scheduler_.pending()) return Duration::zero();
  if (timers_.empty()) return std::nullopt;
  // Measuring from the start of the turn saves reading the clock. A timer is late by that turn.
  return std::max(Duration(timers_.begin()->deadline_ - now_), Duration::zero());
}

bool Loop::RunMessages() {
  if (!has_messages_.load()) return false;
  const OwnerScope scope(*this, kNoOwner);
  std::vector<Message> batch;
  {
    const std::scoped_lock lock(messages_mutex_);
    batch.swap(messages_);
    has_messages_ = false;
  }
  for (Message& message : batch) std::exchange(message, nullptr)();
  return true;
}

bool Loop::RunTimers() {
  const OwnerScope scope(*this, kNoOwner);
  bool any = false;
  while (!timers_.empty() && timers_.begin()->deadline_ <= now_) {
    Timer& timer = *timers_.begin();
    timer.Cancel();
    // The callback is copied, because it may destroy the timer.
    const std::function<void()> on_expiry = timer.on_expiry_;
    on_expiry();
    any = true;
  }
  return any;
}

}  // namespace culvert::io
