// A stream of updates from the SPIRE agent, kept open through the agent's restarts.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/backoff.h"
#include "base/error.h"
#include "base/pinned.h"
#include "base/random.h"
#include "control/channel.h"
#include "control/scheduler.h"

namespace culvert::identity {

// The agent answers a subscription at once, unless it must first ask its server.
inline constexpr Duration kFirstUpdateDeadline = std::chrono::seconds(30);

class SpireFeed : Pinned {
 public:
  struct Topic {
    std::string_view method;
    std::move_only_function<std::string()> make_request;  // If unset, the request is empty.
    // A failure ends the stream, which is then opened again.
    std::move_only_function<Result<>(std::string_view message)> on_update;
  };

  SpireFeed(control::Scheduler& scheduler, control::Channel& channel, Random& random, Topic topic);

  // Starts over, with a new request.
  void Subscribe();
  // Returns why the last stream ended, until the next update.
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

 private:
  void OnMessage(std::string_view message);
  void RetryLater(std::string_view cause);

  control::Scheduler& scheduler_;
  control::Channel& channel_;
  Random& random_;
  Topic topic_;
  Backoff backoff_;
  std::optional<Error> failure_;
  std::unique_ptr<control::Call> call_;
  std::unique_ptr<control::Pending> timer_;  // The first update's deadline, or the next attempt.
};

}  // namespace culvert::identity
