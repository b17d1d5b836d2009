// A bounded wait for an update from the control thread.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "base/pinned.h"
#include "base/time.h"
#include "io/list.h"
#include "io/loop.h"

namespace culvert::proxy {

class Waiter;
using WaitList = io::List<Waiter>;

// A waiter is told only that something may have changed, so its owner must look again.
class Waiter : public io::ListHook<Waiter>, Pinned {
 public:
  enum class Subject : std::uint8_t { kRecord, kCertificate, kPolicy, kAddress };

  // `on_wake` may wait again, or destroy the waiter.
  Waiter(io::Loop& loop, std::function<void()> on_wake)
      : loop_(loop), on_wake_(std::move(on_wake)), timer_(loop, [this] { Wake(); }) {}

  // Wakes those that are on the list now, and none that join it meanwhile.
  static void WakeAll(WaitList& list) {
    WaitList batch;
    batch.swap(list);
    while (!batch.empty()) batch.front().Wake();
  }

  // Waits until `list` is woken or the time is up. Returns false, and does not wait, once `limit`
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
    on_wake_();
  }

  io::Loop& loop_;
  std::function<void()> on_wake_;
  io::Timer timer_;
  std::array<std::optional<Instant>, 4> waiting_since_;
};

}  // namespace culvert::proxy
