// A dedicated proxy's side of its machine's redirection: it says where it listens and what it can
// serve, and reports whether the rules are there.
#pragma once

#include <memory>

#include "base/error.h"
#include "base/pinned.h"
#include "config/settings.h"
#include "machine/keeper.h"
#include "mesh/snapshot.h"
#include "telemetry/registry.h"

namespace culvert::app {

// Keeps a dedicated proxy's own connections and lookups clear of its rules and of its DNS.
[[nodiscard]] config::Settings WithOwnTrafficExempt(config::Settings settings);

class Redirection : Pinned {
 public:
  // While a proxy stands by, the rules stay fit for its predecessor.
  [[nodiscard]] Result<> Start(machine::ProxyPart proxy, bool standing_by);
  void Follow(const mesh::Snapshot& mesh, const inpod::PodInfo& own);
  // The proxy has begun to accept.
  void OnServing();
  void OnLeaving();
  void AddMetrics(telemetry::Registry& registry) const;

  // Only the first readiness waits for the rules to follow the proxy. After that, only their loss
  // counts.
  [[nodiscard]] bool AllowsReadiness(bool was_ready) const {
    return !report().gone_since && (was_ready || keeper_->up_to_date());
  }
  [[nodiscard]] machine::Report report() const { return keeper_->report(); }

 private:
  void Describe();

  std::unique_ptr<machine::Keeper> keeper_;
  machine::ProxyPart proxy_;
  bool in_charge_ = false;
  bool leaving_ = false;
};

}  // namespace culvert::app
