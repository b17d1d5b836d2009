// Authorization policies, as plain records.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "mesh/interned.h"

namespace culvert::mesh {

struct MatchIndex;

struct StringMatch {
  enum class Kind : std::uint8_t { kExact, kPrefix, kSuffix, kPresence };

  Kind kind = Kind::kExact;
  std::string text;  // Unused for kPresence.

  bool operator==(const StringMatch&) const = default;
};

struct ServiceAccountMatch {
  std::string ns;
  std::string service_account;

  bool operator==(const ServiceAccountMatch&) const = default;
};

// A Match matches when every field passes, and never if all are empty. A field passes when its list
// is empty or has a hit, and its `not_` twin has none. Dropping an entry can therefore widen a
// match: a source must reject a policy that it cannot convert whole.
struct Match {
  std::vector<StringMatch> namespaces;
  std::vector<StringMatch> not_namespaces;
  std::vector<StringMatch> principals;
  std::vector<StringMatch> not_principals;
  std::vector<ServiceAccountMatch> service_accounts;
  std::vector<ServiceAccountMatch> not_service_accounts;
  std::vector<Cidr> source_ips;
  std::vector<Cidr> not_source_ips;
  std::vector<Cidr> destination_ips;
  std::vector<Cidr> not_destination_ips;
  std::vector<std::uint16_t> destination_ports;
  std::vector<std::uint16_t> not_destination_ports;

  // The Store fills this in. It plays no part in a comparison.
  struct Derived {
    std::shared_ptr<const MatchIndex> index;  // It is null if the lists are short.

    bool operator==(const Derived& /*other*/) const { return true; }
  } derived;

  bool operator==(const Match&) const = default;
};

using Clause = std::vector<Match>;  // A clause matches if it is empty or any Match does.
using Rule = std::vector<Clause>;   // A rule matches if all of its clauses do.

struct Policy {
  enum class Scope : std::uint8_t { kGlobal, kNamespace, kWorkloadSelector };
  enum class Action : std::uint8_t { kAllow, kDeny };

  Name name;
  Name ns;
  Scope scope = Scope::kGlobal;
  Action action = Action::kAllow;
  bool dry_run = false;
  std::vector<Rule> rules;  // The policy matches if any rule does.

  // Returns "namespace/name".
  [[nodiscard]] std::string Key() const { return fmt::format("{}/{}", ns, name); }
  bool operator==(const Policy&) const = default;
};

// Returns whether `policy_name`, without its namespace, is one that Istio gives to a policy that it
// makes from a PeerAuthentication. Such a policy only denies plaintext. No user's policy can have
// one of these names, since Kubernetes allows no underscore in a name.
[[nodiscard]] inline bool IsPeerAuthentication(std::string_view policy_name) {
  return policy_name.starts_with("converted_peer_authentication_") ||
         policy_name == "istio_converted_static_strict";
}

}  // namespace culvert::mesh
