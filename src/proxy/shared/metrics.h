// The data plane's own metrics, beside the traffic counters of telemetry.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <string_view>

#include "base/address.h"
#include "base/error.h"
#include "base/failure.h"
#include "base/pinned.h"
#include "base/time.h"
#include "proxy/shared/inspection.h"
#include "telemetry/registry.h"
#include "telemetry/traffic.h"

namespace culvert::proxy {

using telemetry::Direction;

// The control thread makes one, which must outlive every WorkerMetrics.
class Metrics : Pinned {
 public:
  explicit Metrics(telemetry::Registry& registry);

 private:
  friend class WorkerMetrics;

  telemetry::CounterTable& refusals_;
  telemetry::CounterTable& directions_;
  telemetry::CounterTable& limits_;
  // These events are rare, so the workers share their families.
  telemetry::Counters& revocations_;
  telemetry::Counters& retries_;
  telemetry::Counters& retirements_;
};

// Holds one worker's shards of the tables, and its latest refusals.
class WorkerMetrics : Pinned {
 public:
  explicit WorkerMetrics(Metrics& metrics);

  void Refused(Reason reason, Direction direction, const SocketAddress& source,
               const SocketAddress& destination, std::string_view error, WallTime now);
  void Connected(Direction direction, Duration setup_time);
  void TunnelOpened(Direction direction);
  void TunnelClosed(Direction direction);
  void TunnelRetired(Direction direction, std::string_view reason);
  void PeerRevoked(Direction direction);
  void EndpointRetried(Reason reason);
  void LimitReached(std::string_view limit, std::string_view ns, std::string_view pod);

  [[nodiscard]] const std::deque<RefusalStatus>& latest_refusals() const { return latest_; }

 private:
  [[nodiscard]] const telemetry::CounterTable::Series& Of(Direction direction) const {
    return direction_series_.at(static_cast<std::size_t>(direction));
  }

  Metrics& shared_;
  telemetry::CounterTable::Shard refusals_;
  telemetry::CounterTable::Shard directions_;
  telemetry::CounterTable::Shard limits_;
  std::array<telemetry::CounterTable::Series, 2> direction_series_;
  std::deque<RefusalStatus> latest_;
};

}  // namespace culvert::proxy
