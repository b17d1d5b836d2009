#include "xds/client.h"

#include <gtest/gtest.h>

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/log_filter.h"
#include "control/grpc/library_logs.h"
#include "discovery.pb.h"
#include "mesh/store.h"
#include "tests/control/fakes.h"
#include "tests/xds/wire_text.h"
#include "xds/demands.h"
#include "xds/entry_count.h"

namespace culvert::xds {
namespace {

using namespace std::chrono_literals;
using envoy::service::discovery::v3::DeltaDiscoveryRequest;
using envoy::service::discovery::v3::DeltaDiscoveryResponse;
using enum control::CallEnd::Kind;
using Names = std::vector<std::string>;

struct Offered {
  std::string name;
  std::optional<std::string> body;
  std::string version = "v1";
  Names aliases;
};

Offered PodNamed(const std::string& uid) {
  istio::workload::Address address;
  address.mutable_workload()->set_uid(uid);
  return {uid, address.SerializeAsString()};
}

std::vector<Offered> ManyPods(std::size_t first, std::size_t count, std::size_t name_bytes = 8) {
  std::vector<Offered> pods;
  for (std::size_t i = first; i < first + count; ++i) {
    pods.push_back(PodNamed(fmt::format("{:0{}}", i, name_bytes)));
  }
  return pods;
}

Offered PolicyOf(const std::string& text) { return {"ns/p", test::EncodePolicy(text), ""}; }

std::string ResponseOf(std::string_view type, const std::vector<Offered>& resources,
                       const Names& removed = {}) {
  DeltaDiscoveryResponse response;
  response.set_type_url(std::string(type));
  response.set_nonce("nonce");
  for (const Offered& offered : resources) {
    auto& resource = *response.add_resources();
    resource.set_name(offered.name);
    resource.set_version(offered.version);
    for (const std::string& alias : offered.aliases) resource.add_aliases(alias);
    if (offered.body) resource.mutable_resource()->set_value(*offered.body);
  }
  for (const std::string& name : removed) response.add_removed_resources(name);
  return response.SerializeAsString();
}

Names ListOf(const google::protobuf::RepeatedPtrField<std::string>& names) {
  return {names.begin(), names.end()};
}

class XdsClientTest : public testing::Test {
 protected:
  XdsClientTest() {
    control::RouteLibraryLogs();
    log::SetFilter(log::Filter(log::Level::kOff));
    store_.Subscribe([this](const mesh::Update&) { ++published_; });
  }

  void Start(Mode mode = Mode::kEverything, Node node = {}) {
    client_.emplace(clock_, channel_, store_, std::move(node), [this] { ++syncs_; }, 1, mode);
  }
  test::FakeChannel::Stream& Stream() { return channel_.streams.back(); }
  DeltaDiscoveryRequest Sent(std::size_t index) {
    DeltaDiscoveryRequest request;
    EXPECT_TRUE(request.ParseFromString(Stream().received.at(index)));
    return request;
  }
  DeltaDiscoveryRequest LastSent() { return Sent(Stream().received.size() - 1); }

  // Each returns the NACK's text, or "" for an ACK.
  std::string Offer(std::string_view type, const std::vector<Offered>& resources,
                    const Names& removed) {
    const std::size_t index = Stream().received.size();
    Stream().Reply(ResponseOf(type, resources, removed));
    clock_.Advance();
    const DeltaDiscoveryRequest answer = Sent(index);
    EXPECT_EQ(answer.type_url() + answer.response_nonce(), std::string(type) + "nonce");
    EXPECT_EQ(answer.has_error_detail(), !answer.error_detail().message().empty());
    return answer.error_detail().message();
  }
  std::string Addresses(const std::vector<Offered>& resources, const Names& removed = {}) {
    return Offer(kAddressType, resources, removed);
  }
  std::string Policies(const std::vector<Offered>& resources, const Names& removed = {}) {
    return Offer(kAuthorizationType, resources, removed);
  }

  Duration AwaitStream() {
    return clock_.AdvanceUntil([&] { return Stream().open; });
  }
  Duration Reconnect(control::CallEnd::Kind kind = kInterrupted) {
    Stream().End(kind);
    return AwaitStream();
  }
  const mesh::Snapshot& Mesh() { return *store_.snapshot(); }
  void Demand(const std::string& name) {
    client_->Demand(name, [this, name] {
      answers_.push_back(fmt::format("{} with {}", name, Mesh().workload_count()));
    });
  }

  test::FakeScheduler clock_;
  test::FakeChannel channel_;
  mesh::Store store_;
  std::optional<Client> client_;
  int syncs_ = 0;
  int published_ = 0;
  Names answers_;
};

TEST_F(XdsClientTest, SubscribesToBothTypesAndDescribesTheNode) {
  Start(Mode::kEverything, {"10.0.0.1",
                            "pod",
                            "ns",
                            "node",
                            {{"NAME", "other"}, {"A", "text"}},
                            {{"A", "[1]"}, {"BAD", "{"}}});
  EXPECT_EQ(Sent(0).type_url(), kAddressType);
  const DeltaDiscoveryRequest request = Sent(1);
  EXPECT_EQ(request.type_url(), kAuthorizationType);
  EXPECT_EQ(request.node().id(), "ztunnel~10.0.0.1~pod.ns~ns.svc.cluster.local");
  const auto& fields = request.node().metadata().fields();
  EXPECT_EQ(fields.at("NAME").string_value(), "other");
  EXPECT_EQ(fields.at("NODE_NAME").string_value(), "node");
  EXPECT_EQ(fields.at("A").list_value().values(0).number_value(), 1);
  EXPECT_FALSE(fields.contains("BAD"));
}

TEST_F(XdsClientTest, BadResourcesBlockNeitherTheirNeighboursNorTheSync) {
  Start();
  EXPECT_EQ(Addresses({{"a", "\xff"},
                       {"b"},
                       {"c", PodNamed("d").body},
                       {"big", std::string(4 * kMiB, 'x')},
                       PodNamed("good")}),
            "a: its body cannot be decoded; b: it has no body; c: its body is for \"d\"; "
            "big: it is larger than 4194304 bytes");
  EXPECT_NE(Mesh().FindWorkload("good"), nullptr);
  EXPECT_EQ(syncs_, 0);
  EXPECT_NE(Policies({{"ns/p", "\xff"}}), "");
  EXPECT_EQ(syncs_, 1);
  EXPECT_EQ(client_->stats().addresses.rejected_resources, 4);
}

TEST_F(XdsClientTest, ANackStaysShortAndIsAlwaysText) {
  Start();
  const std::string nack = Addresses(std::vector<Offered>(100, {std::string(5000, '\xff')}));
  EXPECT_TRUE(nack.starts_with("\\xff") && nack.ends_with("; and 84 more"));
  EXPECT_LT(nack.size(), 32 * kKiB);
}

TEST_F(XdsClientTest, RemovesWorkloadsAndServicesButNotLocalRecords) {
  store_.Upsert(mesh::Workload{.uid = "local"});
  Start();
  Addresses(
      {PodNamed("a"), {"ns/h", test::EncodeAddress("service { namespace: 'ns' hostname: 'h' }")}});
  EXPECT_EQ(Mesh().service_count(), 1);
  EXPECT_EQ(Addresses({PodNamed("b")}, {"a", "b", "ns/h", "local", "unknown"}), "");
  EXPECT_EQ(Mesh().workload_count() + Mesh().service_count(), 1);
  EXPECT_NE(Mesh().FindWorkload("local"), nullptr);
}

TEST_F(XdsClientTest, AFaultyPolicyKeepsItsPredecessorOrElseIsEnforcedAtItsStrictest) {
  const Offered faulty = PolicyOf("action: DENY rules { clauses { matches { principals {} } } }");
  Start();
  EXPECT_EQ(Policies({faulty}),
            "ns/p: a string match is empty (its strictest reading is enforced)");
  EXPECT_TRUE(Mesh().FindPolicy("ns/p")->rules.at(0).at(0).empty());
  EXPECT_EQ(Policies({PolicyOf("action: DENY")}), "");
  EXPECT_EQ(Policies({faulty}), "ns/p: a string match is empty");
  EXPECT_TRUE(Mesh().FindPolicy("ns/p")->rules.empty());
  Policies({}, {"ns/p"});
  EXPECT_EQ(Mesh().policy_count(), 0);
}

TEST_F(XdsClientTest, ANewPolicyThatCannotBeReadDeniesEverythingInItsNamespace) {
  const mesh::Policy deny_all{.name = "p",
                              .ns = "ns",
                              .scope = mesh::Policy::Scope::kNamespace,
                              .action = mesh::Policy::Action::kDeny,
                              .rules = {mesh::Rule{mesh::Clause{}}}};
  Start();
  for (const Offered& unreadable :
       std::vector<Offered>{{"ns/p"}, {"ns/p", "\n\1\xff"}, {"ns/p", std::string(4 * kMiB, 'x')}}) {
    EXPECT_TRUE(Policies({unreadable}).ends_with("(its strictest reading is enforced)"));
    ASSERT_EQ(Mesh().policy_count(), 1);
    EXPECT_TRUE(*Mesh().FindPolicy("ns/p") == deny_all);
    Policies({PolicyOf("")});
    Policies({unreadable});
    EXPECT_TRUE(Mesh().FindPolicy("ns/p")->rules.empty());
    Policies({}, {"ns/p"});
  }
  EXPECT_NE(Policies({{"ns/\xff"}, {"no-namespace"}}), "");
  EXPECT_EQ(Mesh().policy_count(), 0);
}

TEST_F(XdsClientTest, ANewPolicyWhoseRulesCannotBeReadIsStrictestInItsOwnScope) {
  using enum mesh::Policy::Scope;
  using enum mesh::Policy::Action;
  const std::vector<mesh::Rule> always = {mesh::Rule{mesh::Clause{}}};
  const std::vector<std::pair<std::string, mesh::Policy>> outlines = {
      {"action: DENY", {.scope = kGlobal, .action = kDeny, .rules = always}},
      {"scope: NAMESPACE", {.scope = kNamespace, .action = kAllow}},
      {"scope: WORKLOAD_SELECTOR action: DENY dry_run: true",
       {.scope = kWorkloadSelector, .action = kDeny, .dry_run = true, .rules = always}},
  };
  // Serialised messages merge when they are joined.
  const auto rules_of = [](std::size_t matches, std::size_t name_bytes) {
    istio::security::Authorization policy;
    auto& clause = *policy.add_rules()->add_clauses();
    clause.add_matches()->add_principals()->set_exact(std::string(name_bytes, 'x'));
    while (std::cmp_less(clause.matches_size(), matches)) clause.add_matches();
    return policy.SerializeAsString();
  };
  constexpr const char* kUnknownFieldOf4MiB = "\x7a\x80\x80\x80\x02";  // Its tag and length.
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"\x2a\x01\xff", "its body cannot be decoded"},
      {rules_of(kMaxListEntries, 1), "its lists have more than 100000 entries"},
      {rules_of(1, 4 * kMiB), "it is larger than 4194304 bytes"},
      {kUnknownFieldOf4MiB + std::string(4 * kMiB, 'x'), "it is larger than 4194304 bytes"},
  };
  Start();
  for (auto [text, expected] : outlines) {
    expected.name = "p";
    expected.ns = "ns";
    const std::string outline = test::EncodePolicy(text);
    for (const auto& [rules, cause] : faults) {
      for (const std::string& body : {outline + rules, rules + outline}) {
        EXPECT_EQ(Policies({{"ns/p", body}}),
                  fmt::format("ns/p: {} (its strictest reading is enforced)", cause));
        EXPECT_TRUE(*Mesh().FindPolicy("ns/p") == expected) << text << ": " << cause;
      }
    }
  }
  Policies({{"ns/misnamed", test::EncodePolicy("action: DENY") + faults[0].first}, {"/"}});
  EXPECT_EQ(Mesh().FindPolicy("ns/misnamed")->scope, kGlobal);
  EXPECT_EQ(Mesh().FindPolicy("/")->scope, kNamespace);

  Policies({PolicyOf("action: DENY")});
  EXPECT_EQ(Policies({{"ns/p", test::EncodePolicy("") + faults[0].first}}),
            "ns/p: its body cannot be decoded");
  EXPECT_EQ(Mesh().FindPolicy("ns/p")->action, kDeny);
}

TEST_F(XdsClientTest, AMisnamedPolicyStandsInUnderItsResourceNameAndGrantsNothing) {
  Start();
  Policies({{"ns/deny", test::EncodePolicy("action: DENY rules {} rules {}")},
            {"ns/allow", test::EncodePolicy("rules {}")}});
  ASSERT_EQ(Mesh().policy_count(), 2);
  EXPECT_EQ(Mesh().FindPolicy("ns/deny")->rules.size(), 2);
  EXPECT_TRUE(Mesh().FindPolicy("ns/allow")->rules.empty());
  Policies({}, {"ns/deny", "ns/allow"});
  EXPECT_EQ(Mesh().policy_count(), 0);
}

TEST_F(XdsClientTest, AcknowledgesAnUnknownType) {
  Start();
  EXPECT_EQ(Offer("type.example/Other", {{"x", "\xff"}}, {}), "");
}

TEST_F(XdsClientTest, NoDamageToAResponseLosesTheLastGoodState) {
  Start();
  Addresses({PodNamed("kept")});
  const std::string whole = ResponseOf(kAddressType, {PodNamed("new")}, {"other"});
  for (std::size_t at = 0; at < whole.size(); ++at) {
    for (const std::string& damaged :
         {whole.substr(0, at), std::string(whole).replace(at, 1, "\xff")}) {
      Stream().Reply(damaged);
      if (Stream().open) LastSent();  // Whatever we answer must parse.
      AwaitStream();
    }
  }
  EXPECT_GT(client_->stats().terminations.error, 0);
  EXPECT_NE(Mesh().FindWorkload("kept"), nullptr);
}

TEST_F(XdsClientTest, ALargeResponseIsAppliedInTurnsAndPublishedOnce) {
  Start();
  Stream().Reply(ResponseOf(kAddressType, ManyPods(0, (2 * kResourcesPerTurn) + 1)));
  ASSERT_TRUE(clock_.RunNext());
  EXPECT_TRUE(Stream().paused);
  EXPECT_EQ(published_, 0);
  clock_.Advance();
  EXPECT_FALSE(Stream().paused);
  EXPECT_EQ(published_, 1);
  EXPECT_EQ(Mesh().workload_count(), (2 * kResourcesPerTurn) + 1);
}

TEST_F(XdsClientTest, RemovalsThatPrecedeMegabytesOfResourcesAreNotDiscardedUnread) {
  Start();
  Addresses({PodNamed("old")});
  Stream().Reply(ResponseOf(kAddressType, {}, {"old"}) +
                 ResponseOf(kAddressType, ManyPods(0, 50, 100'000)));
  EXPECT_EQ(Mesh().workload_count(), 50);
}

TEST_F(XdsClientTest, AReconnectOffersTheLastAcceptedVersionsAndKeepsTheState) {
  Start();
  Addresses({PodNamed("a")});
  Policies({PolicyOf("")});
  Addresses({{"a", "\xff", "v2"}, {"never", "\xff"}});
  Reconnect();
  EXPECT_TRUE(client_->stats().stale_since.has_value());
  EXPECT_EQ(Sent(0).initial_resource_versions().size(), 1);
  EXPECT_EQ(Sent(0).initial_resource_versions().at("a"), "v1");
  EXPECT_EQ(Sent(1).initial_resource_versions().at("ns/p"), "");
  Addresses({});
  Policies({});
  EXPECT_EQ(Mesh().workload_count() + Mesh().policy_count(), 2);
  EXPECT_TRUE(client_->stats().connected && !client_->stats().stale_since);
  EXPECT_EQ(syncs_, 1);
}

TEST_F(XdsClientTest, VersionsAreOfferedOnlyWhileTheyFitAndThenAResendDecidesWhatIsGone) {
  constexpr std::size_t kNameBytes = 1000;
  Start();
  Addresses(ManyPods(0, 4000, kNameBytes));
  Reconnect();
  EXPECT_EQ(Sent(0).initial_resource_versions().size(), 4000);
  EXPECT_LE(Stream().received.at(0).size(), 4 * kMiB);
  Addresses(ManyPods(4000, 200, kNameBytes));
  Reconnect();
  EXPECT_TRUE(Sent(0).initial_resource_versions().empty());

  // The resend comes in two parts, and leaves out the first hundred.
  Addresses(ManyPods(100, 2000, kNameBytes));
  clock_.Advance(kResendQuietPeriod - 1s);
  Addresses(ManyPods(2100, 2100, kNameBytes));
  clock_.Advance(kResendQuietPeriod - 1s);
  Addresses({PodNamed("churn")});
  EXPECT_EQ(Mesh().workload_count(), 4201);
  clock_.Advance(1s);
  EXPECT_EQ(Mesh().workload_count(), 4101);
}

TEST_F(XdsClientTest, AServerThatRefusesTheListIsAskedWithoutIt) {
  Start();
  Addresses({PodNamed("gone"), PodNamed("kept"), PodNamed("faulty")});
  Reconnect(kTooLarge);
  EXPECT_TRUE(Sent(0).initial_resource_versions().empty());
  Addresses({PodNamed("kept"), {"faulty", "\xff"}});
  clock_.Advance(kResendQuietPeriod);
  EXPECT_EQ(Mesh().workload_count(), 2);
  EXPECT_EQ(Mesh().FindWorkload("gone"), nullptr);
}

TEST_F(XdsClientTest, NothingIsRemovedWhileAResendInSmallOrSlowPartsGoesOn) {
  Start();
  Addresses({PodNamed("gone"), PodNamed("a"), PodNamed("b"), PodNamed("c")});
  Reconnect(kTooLarge);
  for (const char* part : {"a", "b"}) {
    Addresses({PodNamed(part)});
    clock_.Advance(kResendQuietPeriod - 1s);
  }
  Stream().mid_message = true;
  clock_.Advance(5 * kResendQuietPeriod);
  EXPECT_EQ(Mesh().workload_count(), 4);
  Stream().mid_message = false;
  Addresses({PodNamed("c")});
  clock_.Advance(kResendQuietPeriod);
  EXPECT_EQ(Mesh().workload_count(), 3);
  EXPECT_EQ(Mesh().FindWorkload("gone"), nullptr);
}

TEST_F(XdsClientTest, BacksOffUntilAStreamHasBeenHealthy) {
  Start();
  EXPECT_LE(Reconnect(kNotStarted), 24ms);
  for (int i = 0; i < 12; ++i) EXPECT_LE(Reconnect(kNotStarted), 18s);
  for (const Duration life : {0s, 60s}) {
    Addresses({});
    Policies({});
    clock_.Advance(life);
    EXPECT_EQ(Reconnect(kOk) <= 24ms, life > 0s);
  }
  EXPECT_EQ(client_->stats().terminations.connection_error, 13);
  EXPECT_EQ(client_->stats().terminations.complete, 2);
}

TEST_F(XdsClientTest, GivesUpOnAServerThatDoesNotAnswerForBothTypes) {
  Start();
  Addresses({});
  EXPECT_EQ(clock_.AdvanceUntil([&] { return !Stream().open; }), kAnswerDeadline);
  EXPECT_EQ(syncs_, 0);
}

TEST_F(XdsClientTest, OnDemandAsksForNothingAndSyncsOnPoliciesAlone) {
  Start(Mode::kOnDemand);
  EXPECT_EQ(ListOf(Sent(0).resource_names_subscribe()), Names{"*"});
  EXPECT_EQ(ListOf(Sent(0).resource_names_unsubscribe()), Names{"*"});
  EXPECT_TRUE(Sent(1).resource_names_subscribe().empty());
  Policies({});
  EXPECT_EQ(syncs_, 1);
}

TEST_F(XdsClientTest, DemandsForAnAddressShareARequestAndEndOnceItsOwnerIsPublished) {
  Start(Mode::kOnDemand);
  Demand("/10.0.0.1");
  Demand("/10.0.0.1");
  EXPECT_EQ(Stream().received.size(), 3);
  Offered pod = PodNamed("uid");
  pod.aliases = {"/10.0.0.1"};
  Addresses({pod});
  EXPECT_EQ(answers_, Names(2, "/10.0.0.1 with 1"));
  EXPECT_EQ(ListOf(LastSent().resource_names_subscribe()), Names{"uid"});
  EXPECT_EQ(ListOf(LastSent().resource_names_unsubscribe()), Names{"/10.0.0.1"});
  Demand("uid");
  EXPECT_EQ(answers_.size(), 3);
}

TEST_F(XdsClientTest, AnUnknownNameIsAnsweredAndCanBeAskedForAgain) {
  Start(Mode::kOnDemand);
  for (int round = 0; round < 2; ++round) {
    Demand("ns/h");
    EXPECT_EQ(ListOf(LastSent().resource_names_subscribe()), Names{"ns/h"});
    Addresses({}, {"ns/h"});
    EXPECT_EQ(ListOf(LastSent().resource_names_unsubscribe()), Names{"ns/h"});
  }
  EXPECT_EQ(answers_, Names(2, "ns/h with 0"));
}

TEST_F(XdsClientTest, NeitherSilenceNorARejectedResourcePassesForAnAnswer) {
  Start(Mode::kOnDemand);
  for (const char* name : {"*", "\xff", "faulty", "ignored"}) Demand(name);
  EXPECT_EQ(Stream().received.size(), 4);
  Addresses({{"faulty", "\xff"}});
  clock_.Advance(kDemandDeadline);
  EXPECT_EQ(ListOf(LastSent().resource_names_unsubscribe()), Names{"ignored"});
  EXPECT_EQ(answers_, Names{});
}

TEST_F(XdsClientTest, ADemandOutlivesAReconnectAndWaitsForTheResponseInHand) {
  Start(Mode::kOnDemand);
  Demand("uid");
  Reconnect();
  EXPECT_EQ(ListOf(Sent(0).resource_names_subscribe()), (Names{"*", "uid"}));
  Stream().Reply(ResponseOf(kAddressType, ManyPods(0, 1500, 1)));
  Demand("7");
  EXPECT_EQ(answers_, Names{});
  clock_.Advance();
  EXPECT_EQ(answers_, Names{"7 with 1500"});
}

}  // namespace
}  // namespace culvert::xds
