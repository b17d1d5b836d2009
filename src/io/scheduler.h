// Shares one loop's time fairly among the owners of its work, such as pods.
#pragma once

#include <boost/intrusive/set.hpp>
#include <cstddef>
#include <deque>
#include <vector>

#include "base/pinned.h"
#include "base/time.h"
#include "io/engine.h"
#include "io/list.h"
#include "io/task.h"

namespace culvert::io {

// Each owner has a queue. The one that has used the least time gets the next slot, so light traffic
// overtakes heavy traffic, and heavy owners get equal parts. Within a queue, the oldest goes first.
class Scheduler : Pinned {
 public:
  // A tenant is an owner for as long as it lives. Work that it leaves behind is still done.
  class Tenant : Pinned {
   public:
    explicit Tenant(Scheduler& scheduler);
    ~Tenant() { scheduler_.free_ids_.push_back(id_); }

    [[nodiscard]] OwnerId id() const { return id_; }

   private:
    Scheduler& scheduler_;
    OwnerId id_;
  };

  struct Queue : boost::intrusive::set_base_hook<> {
    explicit Queue(OwnerId own_id) : id(own_id) {}
    [[nodiscard]] bool empty() const { return tasks.empty() && late.empty() && ready.empty(); }
    friend bool operator<(const Queue& a, const Queue& b) { return a.used < b.used; }

    OwnerId id;
    // A slot takes from these in this order. The late ones were ready in an earlier slot.
    List<Task> tasks;
    List<Descriptor> late;
    List<Descriptor> ready;
    Duration used{};
    bool heavy = false;  // Its last slot was a long one.
  };

  Scheduler() : last_(&queues_.emplace_back(kNoOwner)) {}

  void Add(Descriptor& descriptor, Instant now);
  // Keeps the task for the next slot of `owner`.
  void Add(Task& task, OwnerId owner, Instant now);

  // Tells whether any owner waits for a slot.
  [[nodiscard]] bool pending() const { return !waiting_.empty(); }
  // Tells whether the next slot is likely to be a short one.
  [[nodiscard]] bool NextIsLight() const { return pending() && !waiting_.begin()->heavy; }
  // Returns the queue whose slot it is, or null if none waits. Call EndSlot() after either.
  [[nodiscard]] Queue* BeginSlot(Instant now);
  // Returns whether work was left in the queue.
  bool EndSlot(Duration length);
  // Adds to the time of the last slot what the kernel then took for its requests.
  void ChargeLastSlot(Duration length);

  // Tells whether some owner has lately had to compete with a busier one. Slots are then short, and
  // reads small. Otherwise they are long, which is cheaper.
  [[nodiscard]] bool contended() const { return contended_; }
  [[nodiscard]] Duration slot_length() const;

 private:
  void Enlist(Queue& queue, Instant now);

  std::deque<Queue> queues_;  // By id.
  std::vector<OwnerId> free_ids_;
  boost::intrusive::multiset<Queue> waiting_;
  Queue* last_;  // The queue of the present slot, or of the last one.
  bool in_slot_ = false;
  bool contended_ = false;
  Instant last_slot_at_;
  Instant contended_until_;
  Duration clock_{};  // The most that any queue had used when its slot began.
};

}  // namespace culvert::io
