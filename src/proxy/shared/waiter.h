// Waiting, for a bounded time, for news from the control thread.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "base/time.h"
#include "io/list.h"
#include "io/loop.h"

namespace culvert::proxy {

class Waiter;
using WaitList = io::List<Waiter>;

// A waiter is told only that something may have changed, and looks again.
class Waiter : public io::ListHook<Waiter> {
 public:
  enum class Subject : std::uint8_t { kRecord, kCertificate, kPolicy, kAddress };

  // Resumes those that are on the list now. Each may join it again, or destroy itself.
  static void WakeAll(WaitList& list) {
    WaitList batch;
    batch.swap(list);
    while (!batch.empty()) batch.front().Wake();
  }

 protected:
  explicit Waiter(io::Loop& loop) : loop_(loop), timer_(loop, [this] { Wake(); }) {}
  virtual ~Waiter() = default;

  virtual void Resume() = 0;

  // Has Resume() called when `list` is woken or the time is up. False, and no call, once `limit`
  // has passed since the first wait for this subject.
  [[nodiscard]] bool Await(Subject subject, Duration limit, WaitList& list) {
    std::optional<Instant>& since = waiting_since_.at(static_cast<std::size_t>(subject));
    if (!since) since = loop_.now();
    const Duration left = limit - (loop_.now() - *since);
    if (left <= Duration::zero()) return false;
    timer_.Start(left);
    list.push_back(*this);
    return true;
  }

  [[nodiscard]] bool TimeIsUp(Subject subject, Duration limit) const {
    const std::optional<Instant>& since = waiting_since_.at(static_cast<std::size_t>(subject));
    return since && loop_.now() - *since >= limit;
  }

 private:
  void Wake() {
    unlink();
    timer_.Cancel();
    Resume();
  }

  io::Loop& loop_;
  io::Timer timer_;
  std::array<std::optional<Instant>, 4> waiting_since_;
};

}  // namespace culvert::proxy
