// Converts an istio.security.Authorization to a mesh record.
#pragma once

#include <optional>
#include <string_view>

#include "base/error.h"
#include "mesh/policy.h"

namespace culvert::xds {

struct DecodedPolicy {
  // If there is a fault, this is the strictest reading: a match that cannot be read always hits in
  // a DENY and never in an ALLOW, and an unknown action denies everything.
  mesh::Policy policy;
  std::optional<Error> fault;
  bool scope_unknown = false;  // The scope is set to the namespace, but may have been global.
};

// Fails if it is undecodable or has too many entries. An unknown scope is taken for its namespace.
[[nodiscard]] Result<DecodedPolicy> DecodePolicy(std::string_view body);

// Decodes a body of any size that DecodePolicy() rejects. The policy's rules always match in a DENY
// and never in an ALLOW. Returns nullopt if the outermost fields are malformed or name no policy.
[[nodiscard]] std::optional<DecodedPolicy> DecodeOutline(std::string_view body);

// Returns a placeholder for a policy that cannot be read. Once renamed, it denies everything in its
// namespace.
[[nodiscard]] DecodedPolicy Unreadable(Error fault);

// Gives a placeholder the key `key`. Returns false unless that is "namespace/name".
[[nodiscard]] bool Rename(DecodedPolicy& decoded, std::string_view key);

}  // namespace culvert::xds
