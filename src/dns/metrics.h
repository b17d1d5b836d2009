// The DNS proxy's metric families.
#pragma once

#include <array>
#include <cstddef>

#include "base/pinned.h"
#include "telemetry/registry.h"

namespace culvert::dns {

// The control thread makes one, which must outlive every Service.
class Metrics : Pinned {
 public:
  // These are the table's columns. No label holds a queried name.
  static constexpr std::size_t kRequests = 0;
  static constexpr std::size_t kForwards = 1;
  static constexpr std::size_t kFailures = 2;
  static constexpr std::array kForwardBoundsSeconds = {0.0005, 0.001, 0.01, 0.1, 1.0, 5.0};
  static constexpr telemetry::DurationHistogram kForwardTime = {kForwardBoundsSeconds, 3};

  explicit Metrics(telemetry::Registry& registry);

  [[nodiscard]] telemetry::CounterTable& table() const { return table_; }

 private:
  telemetry::CounterTable& table_;
};

}  // namespace culvert::dns
