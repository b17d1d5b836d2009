#include "machine/listed_addresses.h"

#include <algorithm>
#include <cstddef>

#include "mesh/authorization.h"

namespace culvert::machine {
namespace {

// The stored plan has room for these.
constexpr std::size_t kMaxOnlyAddresses = 32;

bool NeedsIdentity(const mesh::Match& match) {
  const auto needs_text = [](const mesh::StringMatch& name) {
    return name.kind == mesh::StringMatch::Kind::kPresence || !name.text.empty();
  };
  return !match.principals.empty() || !match.service_accounts.empty() ||
         (!match.namespaces.empty() && std::ranges::all_of(match.namespaces, needs_text));
}

// This is how Istio denies plaintext for a STRICT PeerAuthentication.
bool TakesAllPlaintext(const mesh::Match& match) {
  return !match.not_principals.empty() &&
         match == mesh::Match{.not_principals = match.not_principals};
}

bool RuleNeedsIdentity(const mesh::Rule& rule) {
  return std::ranges::any_of(rule, [](const mesh::Clause& clause) {
    return !clause.empty() && std::ranges::all_of(clause, NeedsIdentity);
  });
}

bool RuleTakesAllPlaintext(const mesh::Rule& rule) {
  return std::ranges::all_of(rule, [](const mesh::Clause& clause) {
    return clause.empty() || std::ranges::any_of(clause, TakesAllPlaintext);
  });
}

bool RefusesAllPlaintext(const mesh::Snapshot& mesh, const mesh::Workload& local) {
  bool has_allow = false;
  bool may_allow = false;
  for (const mesh::Policy* policy : mesh::ApplicablePolicies(mesh, local)) {
    if (policy->dry_run) continue;
    if (policy->action == mesh::Policy::Action::kAllow) {
      has_allow = true;
      may_allow = may_allow || !std::ranges::all_of(policy->rules, RuleNeedsIdentity);
    } else if (std::ranges::any_of(policy->rules, RuleTakesAllPlaintext)) {
      return true;
    }
  }
  return has_allow && !may_allow;
}

}  // namespace

std::vector<IpAddress> OnlyAddresses(const mesh::Snapshot& mesh, const mesh::Workload& local) {
  if (local.ips.size() > kMaxOnlyAddresses || !RefusesAllPlaintext(mesh, local)) return {};
  return local.ips;
}

}  // namespace culvert::machine
