// Time on the control thread, behind an interface so that tests own the clock.
#pragma once

#include <functional>
#include <memory>

#include "base/pinned.h"
#include "base/time.h"

namespace boost::asio {
class io_context;
}  // namespace boost::asio

namespace culvert::control {

// This is the handle of work that will call back later, never from within the call that started it.
// Destroying the handle cancels the work, and no callback follows. A callback may destroy its own
// handle.
class Pending : Pinned {
 public:
  virtual ~Pending() = default;
};

class Scheduler : Pinned {
 public:
  virtual ~Scheduler() = default;

  [[nodiscard]] virtual Instant Now() const = 0;
  [[nodiscard]] virtual WallTime WallNow() const = 0;
  [[nodiscard]] virtual std::unique_ptr<Pending> After(Duration delay,
                                                       std::move_only_function<void()> task) = 0;
};

// Returns the system's clocks, with tasks run by `io`.
[[nodiscard]] std::unique_ptr<Scheduler> MakeScheduler(boost::asio::io_context& io);

}  // namespace culvert::control
