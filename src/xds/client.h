// Keeps the mesh in step with an xDS server, through any number of reconnects.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "base/pinned.h"
#include "base/random.h"
#include "base/time.h"
#include "control/backoff.h"
#include "control/channel.h"
#include "control/scheduler.h"
#include "xds/node.h"
#include "xds/stats.h"

namespace culvert::mesh {
class Store;
}  // namespace culvert::mesh

namespace culvert::xds {

class Subscription;

// A server that answers pings but not requests is given up after this. It allows for the largest
// response on a slow link.
inline constexpr Duration kAnswerDeadline = std::chrono::minutes(2);

// For the control thread only. Runs from construction to destruction; `scheduler`, `channel` and
// `store` must outlive it. Each response becomes one Store::Publish().
class Client : Pinned {
 public:
  // `on_sync` is called once, when the first response of each type has been published, whether or
  // not it held a bad resource. `seed` drives the jitter, so it must differ between nodes.
  Client(control::Scheduler& scheduler, control::Channel& channel, mesh::Store& store, Node node,
         std::move_only_function<void()> on_sync, std::uint64_t seed);
  ~Client();

  [[nodiscard]] const Stats& stats() const { return stats_; }

 private:
  void Connect();
  void OnResponse(std::string_view message);
  void OnAnswered();
  void OnEnd(const control::CallEnd& end);

  control::Scheduler& scheduler_;
  control::Channel& channel_;
  Node node_;
  std::move_only_function<void()> on_sync_;  // Empty once called.
  Random random_;
  control::Backoff backoff_;
  Stats stats_;
  std::unique_ptr<Subscription> addresses_;
  std::unique_ptr<Subscription> authorizations_;
  Instant connected_at_;
  std::unique_ptr<control::Call> call_;
  std::unique_ptr<control::Pending> timer_;  // The answer's deadline, or the next attempt.
};

}  // namespace culvert::xds
