// A thread's event loop: completions, then messages, then timers, then deferred tasks. The
// completions are one owner's at a time, and as many as fit in its slot.
#pragma once

#include <atomic>
#include <boost/intrusive/set.hpp>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/pinned.h"
#include "base/random.h"
#include "base/time.h"
#include "io/engine.h"
#include "io/list.h"
#include "io/loan.h"
#include "io/scheduler.h"
#include "io/task.h"

namespace culvert::io {

class Loop;

// Destroying a timer cancels it; its callback may destroy it.
class Timer final : public boost::intrusive::set_base_hook<
                        boost::intrusive::link_mode<boost::intrusive::auto_unlink>,
                        boost::intrusive::optimize_size<true>>,
                    Pinned {
 public:
  Timer(Loop& loop, std::function<void()> on_expiry)
      : loop_(loop), on_expiry_(std::move(on_expiry)) {}

  // Each replaces the previous deadline.
  void StartAt(Instant deadline);
  void Start(Duration delay);
  void Cancel() { unlink(); }

  [[nodiscard]] bool running() const { return is_linked(); }
  friend bool operator<(const Timer& a, const Timer& b) { return a.deadline_ < b.deadline_; }

 private:
  friend class Loop;

  Loop& loop_;
  std::function<void()> on_expiry_;
  Instant deadline_;
};

class Loop : Pinned {
 public:
  using Message = std::move_only_function<void()>;

  struct Turn {
    Duration length{};     // It leaves out the wait.
    bool yielded = false;  // An owner's work was put off for the sake of another's.
  };

  // While one lives, new descriptors and postponed tasks belong to `owner`. Otherwise they belong
  // to the owner whose slot it is.
  class OwnerScope : Pinned {
   public:
    OwnerScope(Loop& loop, OwnerId owner)
        : loop_(loop), outer_(std::exchange(loop.owner_, owner)) {}
    ~OwnerScope() { loop_.owner_ = outer_; }

   private:
    Loop& loop_;
    OwnerId outer_;
  };

  explicit Loop(std::unique_ptr<Engine> engine);
  // Waits until every released socket and watch has closed. None may still be held.
  ~Loop();

  // Waits for something to happen, and handles it.
  Turn RunOnce();

  // Runs `message` on the loop's thread, in order. Other threads may call only this.
  void Post(Message message);
  // Code that accepts work in batches stops while this is true: a message may change its routing.
  [[nodiscard]] bool has_messages() const { return has_messages_.load(); }
  // Runs `task` once before the loop next waits, however often it is deferred until then.
  void Defer(Task& task) {
    if (!task.is_linked()) tasks_.push_back(task);
  }

  // A task that is dear, and may come in great numbers, asks this first. If the slot's tasks have
  // had their time, it passes itself to Postpone(), and runs again in its owner's next slot.
  [[nodiscard]] bool SlotIsOver();
  void Postpone(Task& task) { scheduler_.Add(task, owner_, now_); }
  // Returns how much of `room` one read should take now.
  [[nodiscard]] std::size_t ReadSize(std::size_t room) const;

  [[nodiscard]] Scheduler& scheduler() { return scheduler_; }
  [[nodiscard]] Engine& engine() { return *engine_; }
  // Returns when this turn began.
  [[nodiscard]] Instant now() const { return now_; }
  [[nodiscard]] WallTime WallNow() { return engine_->WallNow(); }
  [[nodiscard]] Random& random() { return random_; }
  [[nodiscard]] Loan& loan() { return loan_; }

  // Counts the sockets and watches that have not closed yet, released ones included.
  [[nodiscard]] std::size_t open_descriptors() const { return open_descriptors_; }

 private:
  friend class Timer;
  friend class OwnedDescriptor;

  [[nodiscard]] std::optional<Duration> TimeToWait();
  void TakeReady(List<Descriptor>& ready);
  void ReportFor(Scheduler::Queue& queue, Instant end);
  // Returns whether any ran.
  bool RunMessages();
  bool RunTimers();

  std::unique_ptr<Engine> engine_;
  Instant now_;
  Random random_;
  Loan loan_;
  std::size_t open_descriptors_ = 0;
  List<Task> tasks_;
  Scheduler scheduler_;
  OwnerId owner_ = kNoOwner;
  Instant turn_ended_;
  std::optional<Instant> tasks_end_;  // It is set by the first call of SlotIsOver() in a slot.
  bool slot_over_ = false;
  boost::intrusive::multiset<Timer, boost::intrusive::constant_time_size<false>> timers_;

  std::atomic<bool> has_messages_ = false;
  std::mutex messages_mutex_;
  std::vector<Message> messages_;
};

}  // namespace culvert::io
