#include "control/scheduler.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <utility>

namespace culvert::control {
namespace {

using TimerTask = std::move_only_function<void()>;

class AsioTimer final : public Pending {
 public:
  AsioTimer(boost::asio::io_context& io, Duration delay, TimerTask task)
      : timer_(io, delay), task_(std::make_shared<TimerTask>(std::move(task))) {
    // Cancelling does not stop a wait that has already completed; losing the task does.
    timer_.async_wait([weak = std::weak_ptr(task_)](const boost::system::error_code&) {
      if (const std::shared_ptr<TimerTask> due = weak.lock()) (*due)();
    });
  }

 private:
  boost::asio::steady_timer timer_;
  std::shared_ptr<TimerTask> task_;
};

class AsioScheduler final : public Scheduler {
 public:
  explicit AsioScheduler(boost::asio::io_context& io) : io_(io) {}

  [[nodiscard]] Instant Now() const override { return std::chrono::steady_clock::now(); }
  [[nodiscard]] WallTime WallNow() const override { return std::chrono::system_clock::now(); }
  std::unique_ptr<Pending> After(Duration delay, TimerTask task) override {
    return std::make_unique<AsioTimer>(io_, delay, std::move(task));
  }

 private:
  boost::asio::io_context& io_;
};

}  // namespace

std::unique_ptr<Scheduler> MakeScheduler(boost::asio::io_context& io) {
  return std::make_unique<AsioScheduler>(io);
}

}  // namespace culvert::control
