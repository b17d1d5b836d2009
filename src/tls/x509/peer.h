// The identities that a session accepts, and the peer that it has verified.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/spiffe_id.h"
#include "base/time.h"

namespace culvert::tls {

struct ClientRole {
  // The server's identity must be among these. An empty list accepts nobody.
  std::vector<SpiffeId> accepted_identities;
};

struct ServerRole {
  // The client's identity must be in one of these, or in our own leaf's trust domain.
  std::vector<std::string> trust_domain_aliases;
};

using Role = std::variant<ClientRole, ServerRole>;

using Der = std::vector<std::uint8_t>;  // One certificate.

struct Peer {
  SpiffeId identity;
  // This is the verified path, from the leaf to the trust anchor. Revocation lists and new roots
  // are checked against it.
  std::vector<Der> chain;
  // The peer also presented these certificates, which may make a path to a later root.
  std::vector<Der> spare;
  WallTime leaf_expiry;
  WallTime path_expiry;  // The earliest expiry on the path.
};

// Returns the peer's only URI SAN, if the role accepts it. The error names both sides' identities.
[[nodiscard]] Result<SpiffeId> AcceptIdentity(const Role& role, const SpiffeId& own,
                                              std::span<const std::string> peer_uris);

}  // namespace culvert::tls
