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
  bool scope_unknown = false;  // It has been given its namespace, and may have been global.
};

// Fails if it is undecodable or has too many entries. An unknown scope is taken for its namespace.
[[nodiscard]] Result<DecodedPolicy> DecodePolicy(std::string_view body);

// For a body of any size that DecodePolicy cannot take: the policy, with rules that always hit in a
// DENY and never in an ALLOW. Nothing if its outermost fields are broken, or name no policy.
[[nodiscard]] std::optional<DecodedPolicy> DecodeOutline(std::string_view body);

// Stands in for a policy that cannot be read: once renamed, it denies everything in its namespace.
[[nodiscard]] DecodedPolicy Unreadable(Error fault);

// Files a stand-in under `key`. Returns false unless that is "namespace/name".
[[nodiscard]] bool Rename(DecodedPolicy& decoded, std::string_view key);

}  // namespace culvert::xds
