#include "mesh/authorization.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "mesh/hash.h"
#include "mesh/indexes.h"
#include "mesh/match_index.h"

namespace culvert::mesh {
namespace {

// Matches one connection against policies, and splits its identity only once. The parts are empty
// for a connection without an identity.
class ConnectionMatcher {
 public:
  explicit ConnectionMatcher(const ConnectionFacts& connection) : connection_(&connection) {
    if (const SpiffeId* identity = connection.source_identity) {
      principal_ = identity->principal();
      ns_ = identity->ns();
      service_account_ = identity->service_account();
    }
  }

  // Returns the index of the policy's first rule that matches.
  [[nodiscard]] std::optional<std::size_t> MatchingRule(const Policy& policy) const {
    const auto clause_matches = [&](const Clause& clause) {
      return clause.empty() ||
             std::ranges::any_of(clause, [&](const Match& match) { return Matches(match); });
    };
    for (std::size_t i = 0; i < policy.rules.size(); ++i) {
      if (std::ranges::all_of(policy.rules[i], clause_matches)) return i;
    }
    return std::nullopt;
  }

 private:
  using Account = ServiceAccountSet::Account;

  static bool Hits(const StringMatch& match, std::string_view text) {
    switch (match.kind) {
      case StringMatch::Kind::kExact:
        return text == match.text;
      case StringMatch::Kind::kPrefix:
        return text.starts_with(match.text);
      case StringMatch::Kind::kSuffix:
        return text.ends_with(match.text);
      case StringMatch::Kind::kPresence:
        return !text.empty();
    }
    std::unreachable();
  }
  static bool Hits(const ServiceAccountMatch& match, const Account& account) {
    return Account(match.ns, match.service_account) == account;
  }
  static bool Hits(const Cidr& prefix, const IpAddress& ip) { return prefix.Contains(ip); }
  static bool Hits(std::uint16_t listed, std::uint16_t port) { return listed == port; }

  template <typename Entry, typename Value>
  static bool Hits(const std::vector<Entry>& list, const Value& value) {
    return std::ranges::any_of(list, [&value](const Entry& entry) { return Hits(entry, value); });
  }
  template <typename Set, typename Value>
  static auto Hits(const Set& set, const Value& value) -> decltype(set.Hits(value)) {
    return set.Hits(value);
  }

  [[nodiscard]] bool Matches(const Match& match) const {
    return match.derived.index ? Matches(match, *match.derived.index) : Matches(match, match);
  }

  // `lists` is the match itself, or its index.
  template <typename Lists>
  [[nodiscard]] bool Matches(const Match& match, const Lists& lists) const {
    bool constrained = false;
    // A null `value` is one that the connection does not have, which no list hits.
    const auto passes = [&constrained](const auto& wanted, const auto& unwanted,
                                       const auto& wanted_list, const auto& unwanted_list,
                                       const auto* value) {
      if (wanted.empty() && unwanted.empty()) return true;
      constrained = true;
      if (value == nullptr) return wanted.empty();
      return (wanted.empty() || Hits(wanted_list, *value)) && !Hits(unwanted_list, *value);
    };
    const bool identified = connection_->source_identity != nullptr;
    const Account account(ns_, service_account_);
    const SocketAddress& destination = connection_->destination;
    return passes(match.destination_ports, match.not_destination_ports, match.destination_ports,
                  match.not_destination_ports, &destination.port) &&
           passes(match.namespaces, match.not_namespaces, lists.namespaces, lists.not_namespaces,
                  &ns_) &&
           passes(match.principals, match.not_principals, lists.principals, lists.not_principals,
                  identified ? &principal_ : nullptr) &&
           passes(match.service_accounts, match.not_service_accounts, lists.service_accounts,
                  lists.not_service_accounts, identified ? &account : nullptr) &&
           passes(match.source_ips, match.not_source_ips, lists.source_ips, lists.not_source_ips,
                  &connection_->source_ip) &&
           passes(match.destination_ips, match.not_destination_ips, lists.destination_ips,
                  lists.not_destination_ips, &destination.ip) &&
           constrained;
  }

  const ConnectionFacts* connection_;
  std::string_view principal_;
  std::string_view ns_;
  std::string_view service_account_;
};

std::pair<std::string_view, std::string_view> PolicyOrder(const Policy* policy) {
  return {policy->ns, policy->name};
}

// Collects the result of the policies that have one action. If several match, it keeps the first by
// key, so that the reason given does not depend on the order in which they arrived.
struct ActionResult {
  bool any = false;
  const Policy* matched = nullptr;
  std::size_t rule = 0;

  void Add(const Policy& policy, const ConnectionMatcher& matcher) {
    any = true;
    if (matched != nullptr && PolicyOrder(matched) < PolicyOrder(&policy)) return;
    if (const std::optional<std::size_t> index = matcher.MatchingRule(policy)) {
      matched = &policy;
      rule = *index;
    }
  }
};

template <typename OnPolicy, typename OnMissing>
void ForEachApplicable(const Indexes& indexes, const Workload& local, const OnPolicy& on_policy,
                       const OnMissing& on_missing) {
  const auto applies_by_scope = [&](const Policy& policy) {
    return policy.scope == Policy::Scope::kGlobal ||
           (policy.scope == Policy::Scope::kNamespace && policy.ns == local.ns);
  };
  const auto visit_by_scope = [&](const Policy* policy) {
    if (applies_by_scope(*policy)) on_policy(*policy);
  };
  indexes.global_policies.ForEach(visit_by_scope);
  indexes.namespace_policies.ForEachUnder(Hash(local.ns), visit_by_scope);
  for (const Name& key : local.authorization_policies) {
    const Policy* policy = indexes.FindPolicy(key);
    if (policy == nullptr) {
      on_missing(key);
    } else if (!applies_by_scope(*policy)) {
      on_policy(*policy);
    }
  }
}

std::string_view AwaitedPolicy(const Verdict& verdict, const ConnectionFacts& connection) {
  if (verdict.reason == Verdict::Reason::kDenyMatched) return {};
  const bool admits_plaintext = verdict.allowed() && connection.source_identity == nullptr;
  for (const std::string_view key : verdict.missing_policies) {
    if (admits_plaintext || !IsPeerAuthentication(key.substr(key.find('/') + 1))) return key;
  }
  return {};
}

}  // namespace

std::string_view DryRun::Text() const {
  switch (outcome) {
    case Outcome::kDenyMatched:
      return "dry-run: deny policy match";
    case Outcome::kAllowMatched:
      return "dry-run: allow policy match";
    case Outcome::kNoAllowMatched:
      return "dry-run: no allow policies match";
  }
  std::unreachable();
}

std::string Verdict::RefusalText() const {
  constexpr std::string_view kPrefix = "connection closed due to policy rejection: ";
  if (reason == Reason::kDenyMatched) {
    return fmt::format("{}explicitly denied by: {}", kPrefix, policy->Key());
  }
  if (undecided()) return fmt::format("{}policy {} has not arrived", kPrefix, awaited_policy);
  return fmt::format("{}allow policies exist, but none allowed", kPrefix);
}

Failure DenialOf(const Verdict& verdict, const ConnectionFacts& connection) {
  Reason reason = Reason::kPolicyDeny;
  if (verdict.undecided()) {
    reason = Reason::kPolicyMissing;
  } else if (verdict.policy == nullptr) {
    reason = Reason::kPolicyNoAllow;
  } else if (connection.source_identity == nullptr && IsPeerAuthentication(verdict.policy->name)) {
    reason = Reason::kPlaintextToStrict;
  }
  return Failure::Local(reason, verdict.RefusalText());
}

Verdict Authorize(const Snapshot& mesh, const Workload& local, const ConnectionFacts& connection) {
  const ConnectionMatcher matcher(connection);
  Verdict verdict;
  ActionResult allows;
  ActionResult denies;
  bool any_dry_allow = false;
  bool dry_allow_matched = false;
  const auto evaluate = [&](const Policy& policy) {
    const bool is_allow = policy.action == Policy::Action::kAllow;
    if (!policy.dry_run) return (is_allow ? allows : denies).Add(policy, matcher);
    any_dry_allow = any_dry_allow || is_allow;
    if (!matcher.MatchingRule(policy)) return;
    dry_allow_matched = dry_allow_matched || is_allow;
    verdict.dry_runs.push_back(
        {is_allow ? DryRun::Outcome::kAllowMatched : DryRun::Outcome::kDenyMatched, &policy});
  };
  ForEachApplicable(mesh.indexes(), local, evaluate,
                    [&](const Name& key) { verdict.missing_policies.push_back(key); });

  const ActionResult& decisive = denies.matched != nullptr ? denies : allows;
  verdict.policy = decisive.matched;
  verdict.rule = decisive.rule;
  if (denies.matched != nullptr) {
    verdict.reason = Verdict::Reason::kDenyMatched;
  } else if (allows.matched != nullptr) {
    verdict.reason = Verdict::Reason::kAllowMatched;
  } else if (!allows.any) {
    verdict.reason = Verdict::Reason::kNoAllowPolicies;
    if (any_dry_allow && !dry_allow_matched) verdict.dry_runs.emplace_back();
  }
  verdict.awaited_policy = AwaitedPolicy(verdict, connection);
  return verdict;
}

Workload PermissivePlaceholder(const Snapshot& mesh, std::string_view ns,
                               const ConnectionFacts& connection) {
  std::vector<Name> admitting;
  mesh.ForEachPolicy([&](const Policy& policy) {
    if (policy.scope == Policy::Scope::kWorkloadSelector &&
        policy.action == Policy::Action::kAllow && MatchingRule(policy, connection)) {
      admitting.emplace_back(policy.Key());
    }
  });
  return {.ns = ns, .authorization_policies = std::move(admitting)};
}

std::vector<const Policy*> ApplicablePolicies(const Snapshot& mesh, const Workload& local) {
  std::vector<const Policy*> policies;
  ForEachApplicable(
      mesh.indexes(), local, [&](const Policy& policy) { policies.push_back(&policy); },
      [](const Name&) {});
  std::ranges::sort(policies, {}, PolicyOrder);
  return policies;
}

// Snapshots share the records that have not changed, so comparing their addresses is enough.
bool SamePoliciesApply(const Snapshot& one, const Snapshot& other, const Workload& local) {
  const auto list = [&](const Snapshot& mesh) {
    std::vector<const Policy*> policies;
    ForEachApplicable(
        mesh.indexes(), local, [&](const Policy& policy) { policies.push_back(&policy); },
        [&](const Name&) { policies.push_back(nullptr); });
    return policies;
  };
  return list(one) == list(other);
}

std::optional<std::size_t> MatchingRule(const Policy& policy, const ConnectionFacts& connection) {
  return ConnectionMatcher(connection).MatchingRule(policy);
}

}  // namespace culvert::mesh
