#include "mesh/authorization.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "base/random.h"
#include "mesh/store.h"
#include "tests/mesh/records.h"

namespace culvert::mesh::test {
namespace {

using Kind = StringMatch::Kind;
using Reason = Verdict::Reason;

class AuthorizationTest : public ::testing::Test {
 protected:
  Verdict Evaluate(const SpiffeId* identity) {
    store_.Upsert(server_);
    const Snapshot& mesh = *store_.Publish();
    return Authorize(mesh, *mesh.FindWorkload(server_.uid),
                     {Ip("10.0.0.1"), identity, At("10.0.0.2:80")});
  }
  Verdict Tunnelled() { return Evaluate(&client_); }
  Verdict Plaintext() { return Evaluate(nullptr); }

  bool Matches(std::vector<Rule> rules, const SpiffeId* identity) {
    store_.Upsert(Policy{.name = "p", .ns = "ns", .rules = std::move(rules)});
    return Evaluate(identity).allowed();
  }
  bool Matches(const Match& match) { return Matches({{{match}}}, &client_); }
  bool MatchesPlaintext(const Match& match) { return Matches({{{match}}}, nullptr); }

  Store store_;
  Workload server_ = Pod("server", {"10.0.0.2"});
  SpiffeId client_ = Id("shop", "cart");
  Match hit_{.destination_ports = {80}};
  Match miss_{.destination_ports = {81}};
};

// Makes names and addresses from so few parts that they often meet.
class RandomLists {
 public:
  std::string Word() {
    std::string text;
    for (std::uint64_t n = 1 + random_.Below(6); n > 0; --n) {
      text += static_cast<char>('a' + random_.Below(3));
    }
    return text;
  }

  IpAddress Address() {
    const bool v6 = random_.Below(4) == 0;
    return Ip(fmt::format(fmt::runtime(v6 ? "a{:02x}:{:x}::" : "10.{}.{}.0"), random_.Below(64),
                          random_.Below(64)));
  }

  Match LongMatch(int field) {
    Match match;
    for (int entry = 0; entry < 40; ++entry) {
      const Cidr prefix = Cidr::Make(Address(), 14 + random_.Below(11)).value();
      if (field == 0) match.namespaces.push_back(Pattern(""));
      if (field == 1) match.principals.push_back(Pattern("cluster.local/ns/"));
      if (field == 2) match.service_accounts.push_back({Word(), Word()});
      if (field == 3) match.source_ips.push_back(prefix);
      if (field == 4) match.destination_ips.push_back(prefix);
    }
    return match;
  }

 private:
  StringMatch Pattern(const std::string& start) {
    const auto kind = static_cast<Kind>(random_.Below(200) == 0 ? 3 : random_.Below(3));
    return {kind, (kind == Kind::kSuffix ? "" : start) + Word() + Word().front()};
  }

  Random random_{1};
};

Match Negated(const Match& match) {
  return {.not_namespaces = match.namespaces,
          .not_principals = match.principals,
          .not_service_accounts = match.service_accounts,
          .not_source_ips = match.source_ips,
          .not_destination_ips = match.destination_ips};
}

// A policy that is not in a Store has no index, so it is the reference.
TEST_F(AuthorizationTest, LongListsMatchTheSameThroughTheirIndex) {
  RandomLists lists;
  std::array<int, 2> times_by_rule{};
  for (int round = 0; round < 100; ++round) {
    const Match match = lists.LongMatch(round % 5);
    const Policy plain{.name = "p", .ns = "ns", .rules = {{{Negated(match)}}, {{match}}}};
    store_.Upsert(plain);
    const Policy& indexed = *store_.Publish()->FindPolicy("ns/p");
    ASSERT_TRUE(indexed.rules[0][0][0].derived.index);
    for (int connection = 0; connection < 100; ++connection) {
      const SpiffeId identity = Id(lists.Word(), lists.Word());
      const ConnectionFacts facts{
          lists.Address(), connection % 10 == 0 ? nullptr : &identity, {lists.Address(), 80}};
      const std::size_t rule = MatchingRule(plain, facts).value();
      ASSERT_EQ(MatchingRule(indexed, facts), rule) << round << " " << connection;
      ++times_by_rule.at(rule);
    }
  }
  EXPECT_GT(std::ranges::min(times_by_rule), 1000);
}

TEST_F(AuthorizationTest, MappedPrefixesAreIpv6AndMatchNoIpv4Client) {
  for (const char* text : {"::ffff:0:0/96", "::ffff:10.0.0.0/104", "::ffff:10.0.0.1/8", "::/0"}) {
    EXPECT_FALSE(Matches({.source_ips = {Prefix(text)}})) << text;
    EXPECT_TRUE(Matches({.not_destination_ips = {Prefix(text)}})) << text;
  }
  EXPECT_EQ(Prefix("::ffff:10.1.2.3/104").ToString(), "::ffff:10.0.0.0/104");
}

TEST_F(AuthorizationTest, StandInIsRefusedOnlyWhatEveryRecordWouldBe) {
  const auto admits = [&](Policy policy, Policy::Scope scope) {
    policy.scope = scope;
    store_.Upsert(std::move(policy));
    const Snapshot& mesh = *store_.Publish();
    const ConnectionFacts facts{Ip("10.0.0.1"), &client_, At("10.0.0.2:80")};
    return Authorize(mesh, PermissivePlaceholder(mesh, "ns", facts), facts).allowed();
  };
  EXPECT_TRUE(admits(Deny("might-not-select", hit_), Policy::Scope::kWorkloadSelector));
  EXPECT_TRUE(admits(Allow("nor-this", miss_), Policy::Scope::kWorkloadSelector));
  EXPECT_FALSE(admits(Allow("others", miss_), Policy::Scope::kNamespace));
  EXPECT_TRUE(admits(Allow("might-select", hit_), Policy::Scope::kWorkloadSelector));
  EXPECT_FALSE(admits(Deny("all", hit_), Policy::Scope::kGlobal));
}

TEST_F(AuthorizationTest, DenyBeatsAllowAndAnAllowExcludesAllElse) {
  store_.Upsert(Deny("idle", miss_));
  EXPECT_EQ(Tunnelled().reason, Reason::kNoAllowPolicies);
  store_.Upsert(Allow("other", miss_));
  EXPECT_EQ(Tunnelled().RefusalText(),
            "connection closed due to policy rejection: allow policies exist, but none allowed");
  store_.Upsert(Allow("mine", hit_));
  EXPECT_EQ(Tunnelled().reason, Reason::kAllowMatched);
  store_.Upsert(Deny("stop", hit_));
  EXPECT_FALSE(Tunnelled().allowed());
  EXPECT_EQ(Tunnelled().RefusalText(),
            "connection closed due to policy rejection: explicitly denied by: ns/stop");
}

TEST_F(AuthorizationTest, EmptyPoliciesAndMatchesNeverMatchButEmptyRulesAndClausesAlwaysDo) {
  EXPECT_FALSE(Matches({}, &client_));
  EXPECT_TRUE(Matches({Rule{}}, &client_));
  EXPECT_TRUE(Matches({Rule{Clause{}}}, &client_));
  EXPECT_FALSE(Matches(Match{}));
  EXPECT_FALSE(Matches({Rule{Clause{hit_}, Clause{miss_}}}, &client_));
  EXPECT_TRUE(Matches({Rule{Clause{miss_}}, Rule{Clause{miss_, hit_}}}, &client_));
  EXPECT_EQ(Tunnelled().rule, 1);
}

TEST_F(AuthorizationTest, PrincipalsLackTheSchemeAndAreCaseSensitive) {
  EXPECT_TRUE(Matches({.principals = {{Kind::kExact, "cluster.local/ns/shop/sa/cart"}}}));
  EXPECT_FALSE(Matches({.principals = {{Kind::kExact, client_.uri()}}}));
  EXPECT_TRUE(Matches({.principals = {{Kind::kSuffix, "/sa/cart"}}}));
  EXPECT_FALSE(Matches({.principals = {{Kind::kPrefix, "Cluster.local"}}}));
  EXPECT_TRUE(Matches({.service_accounts = {{"shop", "cart"}}}));
  EXPECT_FALSE(Matches({.service_accounts = {{"shop", "car"}}}));
  EXPECT_FALSE(Matches({.source_ips = {Prefix("::/0")}}));
}

TEST_F(AuthorizationTest, PlaintextHitsNoPrincipalAndHasTheEmptyNamespace) {
  EXPECT_FALSE(MatchesPlaintext({.principals = {{Kind::kPrefix, ""}}}));
  EXPECT_FALSE(MatchesPlaintext({.service_accounts = {{"", ""}}}));
  EXPECT_FALSE(MatchesPlaintext({.namespaces = {{Kind::kPresence}}}));
  EXPECT_TRUE(MatchesPlaintext({.namespaces = {{Kind::kExact, ""}}}));
  EXPECT_TRUE(MatchesPlaintext({.not_principals = {{Kind::kPresence}}}));
  EXPECT_FALSE(Matches({.not_principals = {{Kind::kPresence}}}));
}

TEST_F(AuthorizationTest, DryRunsAreReportedAndDecideNothing) {
  const auto add = [&](Policy policy) {
    policy.dry_run = true;
    store_.Upsert(policy);
    const Verdict verdict = Tunnelled();
    EXPECT_EQ(verdict.reason, Reason::kNoAllowPolicies);
    return verdict.dry_runs.size() == 1 ? verdict.dry_runs[0].Text() : "not one";
  };
  EXPECT_EQ(add(Deny("p", hit_)), "dry-run: deny policy match");
  EXPECT_EQ(add(Allow("p", hit_)), "dry-run: allow policy match");
  EXPECT_EQ(add(Allow("p", miss_)), "dry-run: no allow policies match");
}

TEST_F(AuthorizationTest, MissingPolicyLeavesEverythingButADenialUndecided) {
  server_.authorization_policies = {"ns/late"};
  EXPECT_TRUE(Tunnelled().undecided());
  EXPECT_TRUE(Tunnelled().RefusalText().ends_with("policy ns/late has not arrived"));
  store_.Upsert(Allow("other", miss_));
  EXPECT_TRUE(Tunnelled().undecided());
  store_.Upsert(Deny("stop", hit_));
  EXPECT_FALSE(Tunnelled().undecided());
  store_.RemovePolicy("ns/stop");
  store_.Upsert(Allow("late", hit_));
  EXPECT_TRUE(Tunnelled().allowed() && !Tunnelled().undecided());
}

TEST_F(AuthorizationTest, MissingPeerAuthenticationHoldsOnlyPlaintextThatWouldPass) {
  for (const char* key :
       {"ns/converted_peer_authentication_x", "istio-system/istio_converted_static_strict"}) {
    server_.authorization_policies = {key};
    EXPECT_FALSE(Tunnelled().undecided());
    EXPECT_EQ(Plaintext().awaited_policy, key);
  }
  store_.Upsert(Allow("other", miss_));
  EXPECT_FALSE(Plaintext().undecided());
}

// The model states the rules as a table would: every field is evaluated, and nothing is indexed.
struct NaiveAuthorizer {
  ConnectionFacts facts;

  static bool Fits(const StringMatch& match, std::string_view text) {
    if (match.kind == Kind::kPresence) return !text.empty();
    if (match.text.size() > text.size()) return false;
    if (match.kind == Kind::kPrefix) text = text.substr(0, match.text.size());
    if (match.kind == Kind::kSuffix) text = text.substr(text.size() - match.text.size());
    return text == match.text;
  }

  [[nodiscard]] bool Fits(const Match& match) const {
    const SpiffeId* id = facts.source_identity;
    int failed = 0;
    const auto field = [&](const auto& wanted, const auto& unwanted, const auto& hit) {
      if (!wanted.empty() && std::ranges::count_if(wanted, hit) == 0) ++failed;
      if (std::ranges::count_if(unwanted, hit) > 0) ++failed;
    };
    field(match.namespaces, match.not_namespaces,
          [&](auto& it) { return Fits(it, id != nullptr ? id->ns() : ""); });
    field(match.principals, match.not_principals,
          [&](auto& it) { return id != nullptr && Fits(it, id->uri().substr(9)); });
    field(match.service_accounts, match.not_service_accounts, [&](auto& it) {
      return id != nullptr && id->uri().ends_with("/ns/" + it.ns + "/sa/" + it.service_account);
    });
    field(match.source_ips, match.not_source_ips,
          [&](auto& it) { return it.Contains(facts.source_ip); });
    field(match.destination_ips, match.not_destination_ips,
          [&](auto& it) { return it.Contains(facts.destination.ip); });
    field(match.destination_ports, match.not_destination_ports,
          [&](auto it) { return it == facts.destination.port; });
    return failed == 0 && match != Match();
  }

  [[nodiscard]] bool Fits(const Rule& rule) const {
    return std::ranges::none_of(rule, [&](const Clause& clause) {
      return !clause.empty() && std::ranges::none_of(clause, [&](auto& it) { return Fits(it); });
    });
  }

  [[nodiscard]] Reason Decide(const std::vector<Policy>& policies, const Workload& server) const {
    Reason reason = Reason::kNoAllowPolicies;
    for (const Policy& policy : policies) {
      const bool applies =
          policy.scope == Policy::Scope::kGlobal ||
          (policy.scope == Policy::Scope::kNamespace && policy.ns == server.ns) ||
          std::ranges::count(server.authorization_policies, Name(policy.Key())) > 0;
      if (!applies || policy.dry_run) continue;
      const bool fits = std::ranges::any_of(policy.rules, [&](auto& it) { return Fits(it); });
      if (policy.action == Policy::Action::kDeny) {
        if (fits) return Reason::kDenyMatched;
      } else if (reason != Reason::kAllowMatched) {
        reason = fits ? Reason::kAllowMatched : Reason::kNoAllowMatched;
      }
    }
    return reason;
  }
};

Match RandomMatch(Dice& dice) {
  const auto text = [&] {
    return StringMatch{static_cast<Kind>(dice.Below(4)),
                       dice.Among({"", "a", "ab", "b", "cluster.local/ns/a/sa/a", "/sa/b"})};
  };
  const auto account = [&] {
    return ServiceAccountMatch{dice.Among({"a", "ab"}), dice.Among({"a", "b"})};
  };
  const auto cidr = [&] { return Prefix(dice.Among({"10.0.0.0/31", "10.0.0.2", "fd00::/8"})); };
  const auto port = [&] { return dice.Among<std::uint16_t>({80, 81}); };
  const auto some = [&](const auto& make) { return dice.Several(dice.OneIn(4) ? 2 : 0, make); };
  return {some(text), some(text), some(text), some(text), some(account), some(account),
          some(cidr), some(cidr), some(cidr), some(cidr), some(port),    some(port)};
}

Policy RandomPolicy(Dice& dice, int index) {
  const auto clause = [&] { return dice.Several(4, [&] { return RandomMatch(dice); }); };
  return {.name = std::to_string(index),
          .ns = dice.Among({"ns", "other"}),
          .scope = static_cast<Policy::Scope>(dice.Below(3)),
          .action = dice.OneIn(3) ? Policy::Action::kDeny : Policy::Action::kAllow,
          .dry_run = dice.OneIn(6),
          .rules = dice.Several(2, [&] { return Rule{clause(), clause()}; })};
}

TEST(AuthorizationModelTest, AgreesWithTheNaiveModel) {
  const std::array identities = {Id("a", "a"), Id("a", "b"), Id("ab", "b")};
  std::array<int, 4> reasons_seen{};
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    Dice dice(seed);
    Store store;
    std::vector<Policy> policies;
    for (int i = 0; i < 4; ++i) store.Upsert(policies.emplace_back(RandomPolicy(dice, i)));
    Workload server = Pod("server", {});
    server.authorization_policies =
        dice.Several(3, [&] { return Name(policies[dice.Below(4)].Key()); });
    const Snapshot& mesh = *store.Publish();
    for (int question = 0; question < 20; ++question) {
      const auto ip = [&] { return Ip(dice.Among({"10.0.0.1", "10.0.0.2", "fd00::1"})); };
      const ConnectionFacts facts{ip(),
                                  dice.OneIn(4) ? nullptr : &identities.at(dice.Below(3)),
                                  {ip(), dice.Among<std::uint16_t>({80, 81})}};
      const Reason expected = NaiveAuthorizer{facts}.Decide(policies, server);
      ASSERT_EQ(Authorize(mesh, server, facts).reason, expected) << "seed " << seed;
      ++reasons_seen.at(std::to_underlying(expected));
    }
  }
  EXPECT_GT(std::ranges::min(reasons_seen), 500) << "the random policies favour one outcome";
}

}  // namespace
}  // namespace culvert::mesh::test
