// Applies a pod's policies to a connection, and explains a denial for the log.
#pragma once

#include <cstdint>

#include "base/failure.h"
#include "mesh/authorization.h"
#include "proxy/shared/options.h"

namespace culvert::proxy {

struct PolicyDecision {
  enum class Outcome : std::uint8_t {
    kAllowed,
    kDenied,
    kUndecided,  // A policy that could change the outcome has not arrived.
  };

  Outcome outcome = Outcome::kDenied;
  // Unless the connection is allowed, this names the cause, the peer and the policies considered.
  Failure failure;
};

// With `first_time` it also logs the policy that decided, and what dry-run policies would do.
[[nodiscard]] PolicyDecision ApplyPolicies(const Options& options, const mesh::Snapshot& mesh,
                                           const mesh::Workload& local,
                                           const mesh::ConnectionFacts& facts, bool first_time);

}  // namespace culvert::proxy
