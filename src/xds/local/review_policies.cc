// Finds the slips after which a policy would apply to nothing, deny nobody or admit everybody.

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "base/spelling.h"
#include "base/spiffe_id.h"
#include "base/text.h"
#include "base/typed_text.h"
#include "mesh/spellings.h"
#include "xds/local/review.h"

namespace culvert::xds::yaml {
namespace {

using Names = std::set<std::string, std::less<>>;
using MatchKind = mesh::StringMatch::Kind;

// The search for misspelt names runs on the control thread, and stops after this many pairs.
constexpr std::size_t kMaxComparisons = 100'000;

std::vector<std::string_view> ViewsOf(const Names& names) { return {names.begin(), names.end()}; }

// Machines of one kind are called web1 and web2, or db-a and db-b, and neither is a slip.
std::string_view WithoutOrdinal(std::string_view name) {
  if (name.size() > 2 && name[name.size() - 2] == '-') name.remove_suffix(1);
  return name.substr(0, name.find_last_not_of("-0123456789") + 1);
}

bool IsNegated(std::string_view key) { return key.starts_with("not"); }

bool CanBeginPrincipal(std::string_view text) {
  // An empty segment here stands for any name.
  for (const std::string_view segment : {"", "ns", "", "sa", ""}) {
    if (!text.contains('/')) return segment.empty() || segment.starts_with(text);
    const std::string_view typed = TakeUntil(text, '/');
    if (segment.empty() ? typed.empty() : typed != segment) return false;
  }
  return false;
}

// Returns why no client can ever match, or nothing if one can.
std::string_view WhyImpossible(const mesh::StringMatch& match, bool principal) {
  if (match.kind == MatchKind::kPresence) return "";
  if (match.text.contains('*')) return "a star is plain text here; use !Prefix or !Suffix";
  const auto is_foreign = [](unsigned char c) {
    return c <= ' ' || c > '~' || std::string_view(",:#\"'").contains(static_cast<char>(c));
  };
  if (std::ranges::any_of(match.text, is_foreign)) return "no identity has such characters";
  if (!principal) return match.text.contains('/') ? "a namespace has no slash" : "";
  if (match.kind == MatchKind::kSuffix ||
      (match.kind == MatchKind::kPrefix ? CanBeginPrincipal(match.text)
                                        : SpiffeId::Parse("spiffe://" + match.text).has_value())) {
    return "";
  }
  return "a principal is <trust domain>/ns/<namespace>/sa/<service account>";
}

// Says which of a match's lists have items.
struct MatchShape {
  bool source = false;
  bool destination = false;
};

MatchShape ShapeOf(const mesh::Match& match) {
  MatchShape shape;
  mesh::spellings::ForEachMatchField(match, [&](std::string_view key, const auto& list) {
    const bool destination = key.starts_with("destination") || key.starts_with("notDestination");
    if (!list.empty()) (destination ? shape.destination : shape.source) = true;
  });
  return shape;
}

class PolicyReviewer {
 public:
  explicit PolicyReviewer(Review& review) : review_(&review) {
    for (const mesh::Workload& workload : review.config().workloads) {
      namespaces_.emplace(workload.ns);
      accounts_.insert(fmt::format("{}/{}", workload.ns, AccountOf(workload)));
      principals_.insert(PrincipalOf(workload));
      for (const mesh::Name& key : workload.authorization_policies) named_.emplace(key);
    }
  }

  Result<> Check(const mesh::Policy& policy) {
    policy_ = &policy;
    const Node& node = review_->NodeOf(policy);
    if (Result<> reaches = CheckReach(node); !reaches) return reaches;
    const Node& rules = *FindField(node, "rules");
    if (policy.rules.empty() && !allows()) {
      return Report(rules, rules.kind == Node::Kind::kNull, "has no rules, so it denies nobody");
    }
    for (std::size_t i = 0; i < policy.rules.size(); ++i) {
      if (Result<> sound = CheckRule(policy.rules[i], ItemAt(rules, i)); !sound) return sound;
    }
    return {};
  }

 private:
  [[nodiscard]] bool allows() const { return policy_->action == mesh::Policy::Action::kAllow; }

  // A dry run protects nothing, so no slip in it can weaken anything.
  Result<> Report(const Node& node, bool weakens, std::string_view text) {
    return review_->Report(node, weakens && !policy_->dry_run,
                           fmt::format("policy \"{}\" {}", policy_->Key(), text));
  }

  Result<> CheckReach(const Node& node) {
    using enum mesh::Policy::Scope;
    if (!review_->context().whole_mesh || named_.contains(policy_->Key())) return {};
    if (policy_->scope == kWorkloadSelector) {
      return Report(
          node, true,
          "applies to nothing: add it to a workload's authorizationPolicies, or remove it");
    }
    if (policy_->scope == kGlobal || namespaces_.contains(policy_->ns.view())) return {};
    return Report(node, true,
                  "applies to nothing: no workload is in its namespace" +
                      Suggestion(policy_->ns, Candidates(namespaces_)));
  }

  Result<> CheckRule(const mesh::Rule& rule, const Node& node) {
    if (rule.empty() && allows()) {
      return Report(node, policy_->rules.size() > 1, "has an empty rule, which admits everyone");
    }
    for (std::size_t i = 0; i < rule.size(); ++i) {
      if (Result<> sound = CheckClause(rule[i], ItemAt(node, i)); !sound) return sound;
    }
    return {};
  }

  Result<> CheckClause(const mesh::Clause& clause, const Node& node) {
    if (clause.empty() && allows()) {
      return Report(node, true,
                    "has an empty clause, which everyone matches; remove it, or its whole rule");
    }
    bool by_source = false;
    const Node* by_destination = nullptr;
    for (std::size_t i = 0; i < clause.size(); ++i) {
      if (Result<> sound = CheckMatch(clause[i], ItemAt(node, i)); !sound) return sound;
      const MatchShape shape = ShapeOf(clause[i]);
      by_source = by_source || (shape.source && !shape.destination);
      if (shape.destination && !shape.source) by_destination = &ItemAt(node, i);
    }
    if (!allows() || !by_source || by_destination == nullptr) return {};
    return Report(*by_destination, false,
                  "admits everyone to this destination, since either match of a clause is enough; "
                  "to require both, make them one match");
  }

  Result<> CheckMatch(const mesh::Match& match, const Node& node) {
    if (node.children.empty())
      return Report(node, !allows(), "has an empty match, which nobody matches");
    const MatchShape shape = ShapeOf(match);
    Result<> sound;
    mesh::spellings::ForEachMatchField(match, [&](std::string_view key, const auto& list) {
      const Node* written = FindField(node, key);
      if (!sound || written == nullptr) return;
      if (list.empty()) sound = CheckEmptyList(key, *written, shape.source || shape.destination);
      for (std::size_t i = 0; sound && i < list.size(); ++i) {
        sound = CheckItem(key, list[i], ItemAt(*written, i));
      }
    });
    return sound;
  }

  // An empty list reads as "nobody", but counts as no condition at all.
  Result<> CheckEmptyList(std::string_view key, const Node& node, bool beside_others) {
    if (beside_others && !IsNegated(key)) {
      return Report(
          node, allows(),
          fmt::format("has an empty \"{}\", which everyone matches; remove the key if that "
                      "is meant, and otherwise the whole rule",
                      key));
    }
    if (beside_others || !IsNegated(key)) return {};
    return Report(
        node, !allows(),
        fmt::format(
            "has only an empty \"{}\", which nobody matches; `rules: [[]]` matches everyone", key));
  }

  // An item that misses its client lets it in, if it was to keep it out.
  [[nodiscard]] bool KeepsOut(std::string_view key) const { return allows() == IsNegated(key); }

  Result<> CheckItem(std::string_view key, const mesh::StringMatch& match, const Node& node) {
    const bool principal = key == "principals" || key == "notPrincipals";
    if (const std::string_view why = WhyImpossible(match, principal); !why.empty()) {
      return Report(node, KeepsOut(key),
                    fmt::format("can never match \"{}\": {}", match.text, why));
    }
    if (match.kind != MatchKind::kExact) return {};
    return CheckKnown(key, match.text, principal ? principals_ : namespaces_, node);
  }

  Result<> CheckItem(std::string_view key, const mesh::ServiceAccountMatch& match,
                     const Node& node) {
    const std::string name = fmt::format("{}/{}", match.ns, match.service_account);
    if (SpiffeId::Make("any", match.ns, match.service_account)) {
      return CheckKnown(key, name, accounts_, node);
    }
    return Report(node, KeepsOut(key),
                  fmt::format("can never match \"{}\": it is no service account", name));
  }

  // `ip address` shows a host with the length of its subnet.
  Result<> CheckItem(std::string_view /*key*/, const Cidr& prefix, const Node& node) {
    const std::optional<IpAddress> typed =
        IpAddress::Parse(node.text.substr(0, node.text.find('/')));
    if (!typed || typed->family() != prefix.network().family() || *typed == prefix.network())
      return {};
    return Report(node, false, fmt::format("takes {} for all of {}", node.text, prefix));
  }

  static Result<> CheckItem(std::string_view /*key*/, std::uint16_t /*port*/,
                            const Node& /*node*/) {
    return {};
  }

  // A name that no workload has may be that of a machine that has left, and still has a key. One
  // that is a letter away from a workload's is a slip.
  Result<> CheckKnown(std::string_view key, std::string_view name, const Names& known,
                      const Node& node) {
    if (!review_->context().whole_mesh || known.contains(name)) return {};
    const std::string text = fmt::format("names \"{}\", which no workload has", name);
    const std::optional<Spelling> nearest = NearestSpelling(name, Candidates(known));
    if (!nearest || nearest->edits > 1 || WithoutOrdinal(name) == WithoutOrdinal(nearest->text)) {
      return Report(node, false, text);
    }
    return Report(node, KeepsOut(key),
                  fmt::format("{}; write \"{}\", or add that workload", text, nearest->text));
  }

  std::vector<std::string_view> Candidates(const Names& known) {
    comparisons_ += known.size();
    return comparisons_ <= kMaxComparisons ? ViewsOf(known) : std::vector<std::string_view>();
  }

  Review* review_;
  const mesh::Policy* policy_ = nullptr;
  Names namespaces_;
  Names accounts_;  // Each is "namespace/name".
  Names principals_;
  Names named_;  // Workloads name these policies.
  std::size_t comparisons_ = 0;
};

Result<> CheckNamedPolicies(const Review& review) {
  Names keys;
  for (const mesh::Policy& policy : review.config().policies) keys.insert(policy.Key());
  for (const mesh::Workload& workload : review.config().workloads) {
    for (const mesh::Name& key : workload.authorization_policies) {
      if (keys.contains(key.view())) continue;
      return FailUnknown(*FindField(review.NodeOf(workload), "authorizationPolicies"), "policy",
                         key, ViewsOf(keys));
    }
  }
  return {};
}

}  // namespace

Result<> ReviewPolicies(Review& review) {
  Result<> sound = review.context().whole_mesh ? CheckNamedPolicies(review) : Result<>();
  PolicyReviewer reviewer(review);
  for (const mesh::Policy& policy : review.config().policies) {
    if (sound) sound = reviewer.Check(policy);
  }
  return sound;
}

}  // namespace culvert::xds::yaml
