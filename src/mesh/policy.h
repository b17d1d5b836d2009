// Authorization policies, as plain records.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/address.h"
#include "mesh/interned.h"

namespace culvert::mesh {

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

// Matches when every field passes, and never if all are empty. A field passes when its list is
// empty or has a hit, and its `not_` twin has none. Dropping an entry can therefore widen a match:
// a source must reject a policy that it cannot convert whole.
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

  bool operator==(const Match&) const = default;
};

using Clause = std::vector<Match>;  // Matches when any does, or when empty.
using Rule = std::vector<Clause>;   // Matches when all do.

struct Policy {
  enum class Scope : std::uint8_t { kGlobal, kNamespace, kWorkloadSelector };
  enum class Action : std::uint8_t { kAllow, kDeny };

  Name name;
  Name ns;
  Scope scope = Scope::kGlobal;
  Action action = Action::kAllow;
  bool dry_run = false;
  std::vector<Rule> rules;  // The policy matches when any does.

  // "namespace/name".
  [[nodiscard]] std::string Key() const { return fmt::format("{}/{}", ns, name); }
  bool operator==(const Policy&) const = default;
};

}  // namespace culvert::mesh
