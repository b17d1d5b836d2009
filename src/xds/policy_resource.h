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

// Fails if nothing of it can be read. An unknown scope is taken for the policy's namespace.
[[nodiscard]] Result<DecodedPolicy> DecodePolicy(std::string_view body);

// For a body that DecodePolicy cannot take, of any size: its scope and action, with rules that
// always hit in a DENY and never in an ALLOW. Nothing unless all but its lists is sound and names
// `key`.
[[nodiscard]] std::optional<mesh::Policy> DecodeOutline(std::string_view body,
                                                        std::string_view key);

// Stands in for a policy that cannot be read: once renamed, it denies everything in its namespace.
[[nodiscard]] DecodedPolicy Unreadable(Error fault);

// Files a stand-in under `key`. Returns false unless that is "namespace/name".
[[nodiscard]] bool Rename(mesh::Policy& policy, std::string_view key);

}  // namespace culvert::xds
