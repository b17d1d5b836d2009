#include "tls/x509/peer.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <string_view>

namespace culvert::tls {
namespace {

// A peer chooses its SANs, and a service may accept thousands: an error quotes only so much.
constexpr std::size_t kMaxListedNames = 8;
constexpr std::size_t kMaxListedNameBytes = 256;

template <typename Names, typename ToText = std::identity>
std::string ListNames(const Names& names, ToText to_text = {}) {
  if (names.empty()) return "none";
  std::string list;
  for (const auto& name : std::span(names).first(std::min(names.size(), kMaxListedNames))) {
    if (!list.empty()) list += ", ";
    list += std::string_view(std::invoke(to_text, name)).substr(0, kMaxListedNameBytes);
  }
  if (names.size() > kMaxListedNames) {
    list += fmt::format(" and {} more", names.size() - kMaxListedNames);
  }
  return list;
}

Result<SpiffeId> AcceptServer(const ClientRole& role, std::span<const std::string> uris) {
  if (!uris.empty()) {
    const auto match = std::ranges::find(role.accepted_identities, uris.front(), &SpiffeId::uri);
    if (match != role.accepted_identities.end()) return *match;
  }
  return Fail("identity mismatch: the peer presented {}; expected {}", ListNames(uris),
              ListNames(role.accepted_identities, &SpiffeId::uri));
}

Result<SpiffeId> AcceptClient(const ServerRole& role, const SpiffeId& own,
                              std::span<const std::string> uris) {
  std::optional<SpiffeId> id = uris.empty() ? std::nullopt : SpiffeId::Parse(uris.front());
  if (!id) {
    return Fail("identity mismatch: the peer has no SPIFFE identity; its URI SANs: {}",
                ListNames(uris));
  }
  std::vector<std::string_view> trusted{own.trust_domain()};
  trusted.insert(trusted.end(), role.trust_domain_aliases.begin(), role.trust_domain_aliases.end());
  if (std::ranges::find(trusted, id->trust_domain()) != trusted.end()) return *std::move(id);
  return Fail(
      "identity mismatch: trust domain {} is not accepted; the peer presented {}; expected {}",
      id->trust_domain().substr(0, kMaxListedNameBytes), ListNames(uris), ListNames(trusted));
}

}  // namespace

Result<SpiffeId> AcceptIdentity(const Role& role, const SpiffeId& own,
                                std::span<const std::string> peer_uris) {
  // SPIFFE allows one. With more, two verifiers could take one certificate for different workloads.
  if (peer_uris.size() > 1) {
    return Fail("identity mismatch: the peer has more than one URI SAN: {}", ListNames(peer_uris));
  }
  if (const auto* client = std::get_if<ClientRole>(&role)) return AcceptServer(*client, peer_uris);
  return AcceptClient(std::get<ServerRole>(role), own, peer_uris);
}

}  // namespace culvert::tls
