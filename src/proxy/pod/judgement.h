// Applies a pod's policies to a connection, and words the outcome for the log and the metrics.
#pragma once

#include <cstdint>
#include <string>

#include "mesh/authorization.h"
#include "proxy/shared/metrics.h"
#include "proxy/shared/options.h"

namespace culvert::proxy {

struct Judgement {
  enum class Outcome : std::uint8_t {
    kAllowed,
    kRefused,
    kUndecided,  // A policy that could change the outcome has not arrived.
  };

  Outcome outcome = Outcome::kRefused;
  // Unless it is allowed: the cause, the peer as it was seen, and the policies considered.
  Reason reason = Reason::kPolicyNoAllow;
  std::string text;
};

// `first_time` also logs what dry-run policies would have done, and the policy that allowed it.
[[nodiscard]] Judgement Judge(const Options& options, const mesh::Snapshot& mesh,
                              const mesh::Workload& local, const mesh::ConnectionFacts& facts,
                              bool first_time);

}  // namespace culvert::proxy
