// A clock and a server that do only what a test tells them to.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/check.h"
#include "control/channel.h"
#include "control/scheduler.h"
#include "tests/support/test_pki.h"

namespace culvert::test {

class FakeScheduler final : public control::Scheduler {
 public:
  using Task = std::move_only_function<void()>;

  [[nodiscard]] Instant Now() const override { return Instant(elapsed_); }
  [[nodiscard]] WallTime WallNow() const override { return wall_start_ + elapsed_; }
  std::unique_ptr<control::Pending> After(Duration delay, Task task) override {
    auto timer = std::make_unique<Timer>();
    timer->task = std::make_shared<Task>(std::move(task));
    due_.emplace(elapsed_ + std::max(delay, Duration::zero()), timer->task);
    return timer;
  }

  // Runs the next task that is due within `limit`, if there is one.
  bool RunNext(Duration limit = Duration::zero()) {
    while (!due_.empty() && due_.begin()->first <= elapsed_ + limit) {
      const auto next = due_.extract(due_.begin());
      if (const std::shared_ptr<Task> task = next.mapped().lock()) {
        elapsed_ = next.key();
        (*task)();
        return true;
      }
    }
    return false;
  }
  void Advance(Duration time = Duration::zero()) {
    const Duration end = elapsed_ + time;
    for (int count = 0; RunNext(end - elapsed_); ++count) CULVERT_CHECK(count < 1'000'000);
    elapsed_ = end;
  }
  // Runs tasks until `done`, for at most `limit`. Returns the time that passed.
  template <typename Condition>
  Duration AdvanceUntil(const Condition& done, Duration limit = std::chrono::hours(24)) {
    const Duration start = elapsed_;
    while (!done()) CULVERT_CHECK(RunNext(start + limit - elapsed_));
    return elapsed_ - start;
  }
  void StepWallClock(Duration step) { wall_start_ += step; }

 private:
  struct Timer final : control::Pending {
    std::shared_ptr<Task> task;
  };

  Duration elapsed_{};
  WallTime wall_start_ = kNow;
  std::multimap<Duration, std::weak_ptr<Task>> due_;
};

class FakeChannel final : public control::Channel {
 public:
  // The server's view of a call.
  struct Stream {
    void Reply(std::string_view message) {
      CULVERT_CHECK(open && !paused);
      handlers.on_message(control::Message(message));
    }
    void End(control::CallEnd::Kind kind, std::string cause = "") {
      CULVERT_CHECK(open && !paused);
      handlers.on_end({kind, std::move(cause)});
    }

    std::string method;
    control::CallHandlers handlers;
    std::vector<std::string> received;
    bool half_closed = false;
    bool paused = false;
    bool open = true;
    bool mid_message = false;
  };

  std::unique_ptr<control::Call> Start(std::string_view method,
                                       control::CallHandlers handlers) override {
    streams.push_back({std::string(method), std::move(handlers)});
    return std::make_unique<Handle>(streams.back());
  }

  std::deque<Stream> streams;  // The oldest comes first.

 private:
  class Handle final : public control::Call {
   public:
    explicit Handle(Stream& stream) : stream_(stream) {}
    ~Handle() override { stream_.open = false; }

    void Send(std::string message) override { stream_.received.push_back(std::move(message)); }
    void EndSending() override { stream_.half_closed = true; }
    void Pause() override { stream_.paused = true; }
    void Resume() override { stream_.paused = false; }
    [[nodiscard]] bool receiving() const override { return stream_.mid_message; }

   private:
    Stream& stream_;
  };
};

}  // namespace culvert::test
