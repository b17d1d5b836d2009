// From an istio.security.Authorization to a mesh record.
#pragma once

#include <optional>
#include <string_view>

#include "base/error.h"
#include "mesh/policy.h"

namespace culvert::xds {

struct DecodedPolicy {
  // With a fault, the strictest reading: a match that cannot be read always hits in a DENY and
  // never in an ALLOW, and an unknown action denies everything.
  mesh::Policy policy;
  std::optional<Error> fault;
};

// Fails if there is no telling whom the policy is for.
[[nodiscard]] Result<DecodedPolicy> DecodePolicy(std::string_view body);

}  // namespace culvert::xds
