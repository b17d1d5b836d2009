// The DNS proxy's metric families.
#pragma once

#include "base/pinned.h"
#include "telemetry/registry.h"

namespace culvert::dns {

// Made once, on the control thread. It must outlive every Service.
class Metrics : Pinned {
 public:
  explicit Metrics(telemetry::Registry& registry);

  [[nodiscard]] telemetry::CounterTable& table() const { return table_; }

 private:
  telemetry::CounterTable& table_;
};

}  // namespace culvert::dns
