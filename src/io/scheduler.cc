#include "io/scheduler.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <utility>

namespace culvert::io {
namespace {

// What a slot starts, such as sends, takes the kernel up to twice as long again.
constexpr Duration kLongSlot = std::chrono::milliseconds(1);
constexpr Duration kShortSlot = std::chrono::microseconds(40);
// An owner can save up this much time. One that has saved it all is using less than it could have.
constexpr Duration kMostSaved = std::chrono::milliseconds(2);
constexpr Duration kContentionMemory = std::chrono::milliseconds(100);

}  // namespace

// Past the last id, tenants share one.
Scheduler::Tenant::Tenant(Scheduler& scheduler) : scheduler_(scheduler), id_(kNoOwner) {
  if (!scheduler.free_ids_.empty()) {
    id_ = scheduler.free_ids_.back();
    scheduler.free_ids_.pop_back();
  } else if (scheduler.queues_.size() <= std::numeric_limits<OwnerId>::max()) {
    id_ = static_cast<OwnerId>(scheduler.queues_.size());
    scheduler.queues_.emplace_back(id_);
  }
}

void Scheduler::Add(Descriptor& descriptor, Instant now) {
  Queue& queue = queues_[descriptor.owner()];
  queue.ready.push_back(descriptor);
  Enlist(queue, now);
}

void Scheduler::Add(Task& task, OwnerId owner, Instant now) {
  Queue& queue = queues_[owner];
  queue.tasks.push_back(task);
  Enlist(queue, now);
}

void Scheduler::Enlist(Queue& queue, Instant now) {
  if (queue.is_linked() || (in_slot_ && &queue == last_)) return;
  if (queue.used < clock_ - kMostSaved) {
    queue.used = clock_ - kMostSaved;
    if (now - last_slot_at_ < kContentionMemory) contended_until_ = now + kContentionMemory;
  }
  waiting_.insert(queue);
}

Scheduler::Queue* Scheduler::BeginSlot(Instant now) {
  contended_ = now < contended_until_;
  if (waiting_.empty()) return nullptr;
  last_ = &*waiting_.begin();
  waiting_.erase(waiting_.begin());
  in_slot_ = true;
  last_slot_at_ = now;
  clock_ = std::max(clock_, last_->used);
  return last_;
}

bool Scheduler::EndSlot(Duration length) {
  if (!std::exchange(in_slot_, false)) return false;
  Queue& queue = *last_;
  queue.used += length;
  queue.heavy = length >= kShortSlot;
  if (queue.empty()) return false;
  for (Descriptor& descriptor : queue.ready) descriptor.OnLate();
  queue.late.splice(queue.late.end(), queue.ready);
  waiting_.insert(queue);
  return true;
}

void Scheduler::ChargeLastSlot(Duration length) {
  const bool waits = last_->is_linked();
  if (waits) waiting_.erase(waiting_.iterator_to(*last_));
  last_->used += length;
  if (waits) waiting_.insert(*last_);
}

Duration Scheduler::slot_length() const { return contended_ ? kShortSlot : kLongSlot; }

}  // namespace culvert::io
