// Keeps the mesh in step with an xDS server, through any number of reconnects.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/backoff.h"
#include "base/pinned.h"
#include "base/random.h"
#include "base/time.h"
#include "control/channel.h"
#include "control/scheduler.h"
#include "xds/node.h"
#include "xds/stats.h"

namespace culvert::mesh {
class Store;
}  // namespace culvert::mesh

namespace culvert::xds {

class Demands;
struct Request;

// A server that answers pings but not requests is given up after this. It allows for the largest
// response on a slow link.
inline constexpr Duration kAnswerDeadline = std::chrono::minutes(2);

// A response is applied this many resources at a time, with the thread's other work in between.
inline constexpr std::size_t kResourcesPerTurn = 1000;
// A full resend may come as several responses. What it left out is removed this long after the
// last of them, and never while another message is arriving.
inline constexpr Duration kResendQuietPeriod = std::chrono::seconds(10);

enum class Mode : std::uint8_t {
  kEverything,
  kOnDemand,  // XDS_ON_DEMAND: addresses come as Demand() asks, and only policies gate the sync.
};

// Only the control thread uses the client. It runs from construction to destruction; `scheduler`,
// `channel` and `store` must outlive it. Each response becomes one Store::Publish().
class Client : Pinned {
 public:
  // `on_sync` is called once, when the first response of each type has been published, whether or
  // not it held a bad resource. `seed` drives the jitter, so it must differ between nodes.
  Client(control::Scheduler& scheduler, control::Channel& channel, mesh::Store& store, Node node,
         std::move_only_function<void()> on_sync, std::uint64_t seed,
         Mode mode = Mode::kEverything);
  ~Client();

  // Asks for "<network>/<ip>", a uid or "<namespace>/<hostname>". `done` follows once the resource,
  // or the news that there is none, has been published. Without a usable answer within
  // kDemandDeadline it is dropped: the caller would take silence for "outside the mesh".
  void Demand(const std::string& name, std::move_only_function<void()> done);

  [[nodiscard]] const Stats& stats() const { return stats_; }

 private:
  struct TypeState;
  struct Applying;

  void Connect();
  void Send(const Request& request);
  void OnResponse(control::Message message);
  [[nodiscard]] bool ApplySome();
  void ApplyRestLater();
  void FinishResponse();
  void RemoveUnconfirmedLater(TypeState& state);
  void OnAnswered();
  void OnEnd(const control::CallEnd& end);

  control::Scheduler& scheduler_;
  control::Channel& channel_;
  mesh::Store& store_;
  Node node_;
  std::move_only_function<void()> on_sync_;  // It is empty once it has been called.
  Random random_;
  Backoff backoff_;
  Stats stats_;
  std::unique_ptr<TypeState> addresses_;
  std::unique_ptr<TypeState> authorizations_;
  std::unique_ptr<Demands> demands_;    // It is null unless the mode is kOnDemand.
  std::unique_ptr<Applying> applying_;  // The response that is being applied.
  bool may_list_versions_ = true;
  Instant connected_at_;
  std::unique_ptr<control::Call> call_;
  std::unique_ptr<control::Pending> timer_;  // The answer's deadline, or the next attempt.
};

}  // namespace culvert::xds
