// Whom a session may talk to, and whom it turned out to be talking to.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/spiffe_id.h"

namespace culvert::tls {

struct ClientRole {
  // One of the server's URI SANs must be among these. An empty list accepts nobody.
  std::vector<SpiffeId> accepted_identities;
};

struct ServerRole {
  // One of the client's SPIFFE SANs must be in one of these, or in our own leaf's trust domain.
  std::vector<std::string> trust_domain_aliases;
};

using Role = std::variant<ClientRole, ServerRole>;

using Der = std::vector<std::uint8_t>;  // One certificate.

struct Peer {
  SpiffeId identity;
  std::vector<Der> chain;  // Kept so that a later revocation can find the session.
};

// The first of the peer's URI SANs that the role accepts. The error names both sides' identities.
[[nodiscard]] Result<SpiffeId> AcceptIdentity(const Role& role, const SpiffeId& own,
                                              std::span<const std::string> peer_uris);

}  // namespace culvert::tls
