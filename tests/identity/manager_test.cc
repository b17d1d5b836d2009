#include "identity/manager.h"

#include <gtest/gtest.h>

#include <deque>
#include <set>
#include <string>
#include <vector>

#include "base/log_filter.h"
#include "tests/control/fakes.h"
#include "tests/support/test_pki.h"

namespace culvert::identity {
namespace {

using namespace std::chrono_literals;
using test::Id;
using Events = std::vector<std::string>;

class ScriptedSource final : public Source {
 public:
  struct Request {
    SpiffeId identity;
    Done done;
    bool open = true;
  };

  Result<std::unique_ptr<control::Pending>> Fetch(const SpiffeId& identity, Done done) override {
    if (fails_at_once) return Fail("no key");
    return std::make_unique<Handle>(requests.emplace_back(identity, std::move(done)));
  }
  void Release(const SpiffeId& identity) override { released.push_back(identity); }
  using Source::Changed;

  std::deque<Request> requests;
  std::vector<SpiffeId> released;
  bool fails_at_once = false;

 private:
  struct Handle final : control::Pending {
    explicit Handle(Request& asked) : request(asked) {}
    ~Handle() override { request.open = false; }
    Request& request;
  };
};

class ManagerTest : public testing::Test {
 protected:
  ManagerTest() { log::SetFilter(log::Filter(log::Level::kOff)); }

  std::shared_ptr<const tls::Credentials> Certificate(const SpiffeId& id, Duration life) {
    test::CertificateSpec spec = test::SpecFor(id);
    spec.not_before = clock_.WallNow() - 2min;
    spec.not_after = ceil<std::chrono::seconds>(clock_.WallNow() + life);
    return authority_.MakeCredentials(spec);
  }
  // Each answers the newest request.
  void Issue(Duration life = 24h) { Answer(Certificate(source_.requests.back().identity, life)); }
  void Refuse() { Answer(Fail("refused")); }
  void Answer(CredentialsResult result) { source_.requests.back().done(std::move(result)); }

  Duration AwaitRequest() {
    const std::size_t before = source_.requests.size();
    return clock_.AdvanceUntil([&] { return source_.requests.size() > before; });
  }
  Events TakeEvents() { return std::exchange(events_, {}); }

  const SpiffeId a_ = Id("a");
  test::Authority authority_ = test::Authority::Root();
  test::FakeScheduler clock_;
  ScriptedSource source_;
  Events events_;
  Manager manager_{
      clock_,
      source_,
      {.on_update =
           [this](const SpiffeId&, const CredentialsResult& result) {
             events_.push_back(result ? "valid" : result.error().message);
           },
       .on_forget = [this](const SpiffeId&) { events_.emplace_back("forgotten"); },
       .on_roots_expected = [this](const SpiffeId&,
                                   const tls::RootsPtr&) { events_.emplace_back("notice"); }},
      /*seed=*/1};
};

TEST_F(ManagerTest, DemandsShareOneFetchAndWaitForIt) {
  manager_.Prefetch(a_);
  manager_.Demand(a_);
  manager_.Demand(a_);
  clock_.Advance(3s);
  EXPECT_FALSE(manager_.Certificates().at(0).state);
  EXPECT_EQ(TakeEvents(), Events{});
  Issue();
  EXPECT_EQ(TakeEvents(), Events{"valid"});
  manager_.Demand(a_);
  EXPECT_EQ(TakeEvents(), Events{"valid"});
  EXPECT_EQ(source_.requests.size(), 1);
}

TEST_F(ManagerTest, GivesNoticeOfARootThatLeavesAndNoneOfOneThatComes) {
  const test::Authority next = test::Authority::Root("next");
  const auto renew_with = [&](const std::string& roots) {
    manager_.Renew(a_);
    Answer(next.MakeCredentials(test::SpecFor(a_), {}, roots));
  };
  manager_.Prefetch(a_);
  Issue();
  renew_with(authority_.pem() + next.pem());
  EXPECT_EQ(TakeEvents(), (Events{"valid", "valid"}));

  renew_with(next.pem());
  clock_.Advance(kRootRemovalNotice / 2);
  renew_with(next.pem());
  EXPECT_EQ(TakeEvents(), (Events{"notice", "notice"}));
  clock_.Advance(kRootRemovalNotice / 2);
  EXPECT_EQ(TakeEvents(), Events{"valid"});
  EXPECT_EQ(manager_.Certificates().at(0).state.value().value()->roots().size(), 1);
}

TEST_F(ManagerTest, RenewsAt40To60PercentOfTheLifeLeftOnReceipt) {
  manager_.Prefetch(a_);
  std::set<Duration> waits;
  for (const Duration life : {10s, 10s, 10s, 10s, 120s, 120s, 86400s}) {
    const auto certificate = Certificate(a_, life);
    const Duration left = certificate->not_after() - clock_.WallNow();
    Answer(certificate);
    const Duration wait = *waits.insert(AwaitRequest()).first;
    EXPECT_GE(wait + 1ms, left * 4 / 10);
    EXPECT_LE(wait, left * 6 / 10);
  }
  EXPECT_EQ(waits.size(), 7);
}

TEST_F(ManagerTest, KeepsTheOldCertificateAndCatchesAnIssuerThatReturnsJustInTime) {
  manager_.Prefetch(a_);
  Issue(120s);
  const WallTime back_at = clock_.WallNow() + 118s;
  std::vector<Duration> waits;
  for (AwaitRequest(); clock_.WallNow() < back_at; waits.push_back(AwaitRequest())) Refuse();
  EXPECT_LT(clock_.WallNow(), back_at + 1s);
  EXPECT_GT(waits.at(2), waits.at(0) * 2);
  EXPECT_LT(waits.size(), 25);
  EXPECT_EQ(manager_.stats().renewals_failed, waits.size());
  Issue();
  EXPECT_EQ(TakeEvents(), (Events{"valid", "valid"}));
}

TEST_F(ManagerTest, AFailureAnswersDemandsBrieflyAndThenADemandCutsTheBackoffShort) {
  manager_.Prefetch(a_);
  for (int i = 0; i < 10; ++i) {
    Refuse();
    EXPECT_LE(AwaitRequest(), 180s);
  }
  Refuse();
  TakeEvents();
  manager_.Demand(a_);
  EXPECT_EQ(TakeEvents(), Events{"refused"});
  clock_.Advance(kFailureHold);
  EXPECT_FALSE(source_.requests.back().open);
  manager_.Demand(a_);
  ASSERT_TRUE(source_.requests.back().open);
  Issue();
  EXPECT_EQ(TakeEvents(), Events{"valid"});
}

TEST_F(ManagerTest, AStepOfTheWallClockStartsARenewalAndWithholdsTheExpiredCertificate) {
  manager_.Prefetch(a_);
  Issue(1h);
  clock_.StepWallClock(2h);
  EXPECT_LE(AwaitRequest(), kWallClockCheck);
  TakeEvents();
  manager_.Demand(a_);
  EXPECT_EQ(TakeEvents(), Events{});
  Issue(100s);
  const Duration wait = AwaitRequest();
  EXPECT_TRUE(wait >= 40s && wait <= 61s);
}

TEST_F(ManagerTest, LimitsCallsAndServesWaitingConnectionsFirst) {
  for (int i = 0; i < 20; ++i) manager_.Prefetch(Id(std::to_string(i)));
  manager_.Demand(Id("19"));
  ASSERT_EQ(source_.requests.size(), kMaxConcurrentFetches);
  Issue();
  EXPECT_EQ(source_.requests.back().identity, Id("19"));
  Issue();
  EXPECT_EQ(source_.requests.back().identity, Id("8"));
}

TEST_F(ManagerTest, HungCallsGiveUpTheirSlots) {
  for (std::size_t i = 0; i <= kMaxConcurrentFetches; ++i) manager_.Prefetch(Id(std::to_string(i)));
  EXPECT_EQ(AwaitRequest(), kFetchDeadline);
  EXPECT_FALSE(source_.requests.front().open);
  EXPECT_EQ(TakeEvents().at(0), "the certificate's issuer did not answer in time");
}

TEST_F(ManagerTest, ADemandThatIsStuckInTheQueueIsAnsweredByTheDeadline) {
  for (std::size_t i = 0; i < 3 * kMaxConcurrentFetches; ++i)
    manager_.Demand(Id(std::to_string(i)));
  clock_.Advance(kFetchDeadline);
  EXPECT_GE(TakeEvents().size(), 3 * kMaxConcurrentFetches);
}

TEST_F(ManagerTest, RefusesACertificateThatIsExpiredOrForAnother) {
  manager_.Demand(a_);
  Issue(-1s);
  AwaitRequest();
  Answer(Certificate(Id("b"), 1h));
  EXPECT_EQ(TakeEvents(),
            (Events{"the certificate has expired", "the certificate is for " + Id("b").uri()}));
}

TEST_F(ManagerTest, ACertificateThatIsNotValidYetNeverReplacesAValidOne) {
  const auto early = [this] {
    test::CertificateSpec spec = test::SpecFor(a_);
    spec.not_before = clock_.WallNow() + 1h;
    spec.not_after = spec.not_before + 24h;
    return authority_.MakeCredentials(spec);
  };
  manager_.Prefetch(a_);
  Answer(early());
  EXPECT_EQ(TakeEvents(), Events{"valid"});
  AwaitRequest();
  Answer(early());
  EXPECT_EQ(TakeEvents(), Events{});
  EXPECT_EQ(manager_.stats().renewals_failed, 1);
}

TEST_F(ManagerTest, ACertificateThatCannotWorkIsTakenOnlyWhileNoBetterOneIsHeld) {
  const auto renew_with_stranger = [this] {
    manager_.Renew(a_);
    Answer(test::Authority::Root("other").MakeCredentials(test::SpecFor(a_), {}, authority_.pem()));
    return manager_.Certificates().at(0);
  };
  manager_.Prefetch(a_);
  EXPECT_TRUE(renew_with_stranger().defect);
  EXPECT_FALSE(renew_with_stranger().renewal_failure);
  manager_.Renew(a_);
  Issue();
  EXPECT_EQ(TakeEvents().size(), 3);

  const CertificateStatus status = renew_with_stranger();
  EXPECT_FALSE(status.defect);
  EXPECT_TRUE(status.renewal_failure.value().message.contains("unknown issuer"));
  EXPECT_EQ(TakeEvents(), Events{});
}

TEST_F(ManagerTest, ARevokedCertificateDoesNotReplaceAGoodOne) {
  manager_.Prefetch(a_);
  Issue();
  const auto revoked = Certificate(a_, 48h);
  manager_.SetRevocations(
      tls::RevocationList::Parse(authority_.Revoke({revoked->chain().front().pem})).value());
  manager_.Renew(a_);
  Answer(revoked);
  EXPECT_EQ(TakeEvents(), Events{"valid"});
}

TEST_F(ManagerTest, NoticesWhenACaOnItsPathExpires) {
  manager_.Prefetch(a_);
  Answer(
      authority_.Intermediate("brief", {.not_after = clock_.WallNow() + 1min}).MakeCredentials(a_));
  EXPECT_FALSE(manager_.Certificates().at(0).defect);
  clock_.Advance(1min + kWallClockCheck);
  EXPECT_TRUE(manager_.Certificates().at(0).defect.value().message.contains("expired"));
}

TEST_F(ManagerTest, RemembersTheExpiryOfACertificateThatHasExpired) {
  manager_.Prefetch(a_);
  Issue(1min);
  const WallTime expiry = manager_.Certificates().at(0).path.at(0).not_after;
  clock_.Advance(2min);
  EXPECT_FALSE(manager_.Certificates().at(0).state.value());
  EXPECT_EQ(manager_.Certificates().at(0).path.at(0).not_after, expiry);
}

TEST_F(ManagerTest, RetriesASourceThatFailsAtOnce) {
  source_.fails_at_once = true;
  manager_.Demand(a_);
  EXPECT_EQ(TakeEvents(), Events{"no key"});
  source_.fails_at_once = false;
  EXPECT_LE(AwaitRequest(), 1200ms);
}

TEST_F(ManagerTest, ACertificateOutlivesAPodsRestartButNotItsDeparture) {
  manager_.Prefetch(a_);
  Issue();
  manager_.Forget(a_);
  clock_.Advance(kForgetGrace - 1s);
  manager_.Prefetch(a_);
  clock_.Advance(2 * kForgetGrace);
  EXPECT_EQ(source_.requests.size(), 1);

  manager_.Forget(a_);
  clock_.Advance(kForgetGrace);
  EXPECT_EQ(TakeEvents(), (Events{"valid", "forgotten"}));
  EXPECT_EQ(source_.released, std::vector{a_});
  EXPECT_TRUE(manager_.Certificates().empty());
  EXPECT_FALSE(clock_.RunNext(1000h));
}

TEST_F(ManagerTest, FetchesAgainIfTheSourceChangesDuringAFetch) {
  manager_.Prefetch(a_);
  source_.Changed(&a_);
  const auto same = Certificate(a_, 1h);
  Answer(same);
  ASSERT_EQ(source_.requests.size(), 2);
  Answer(same);
  EXPECT_EQ(TakeEvents(), Events{"valid"});
  EXPECT_EQ(manager_.stats().fetches_succeeded, 1);
}

TEST_F(ManagerTest, NewRootsRenewEveryCertificate) {
  for (const char* name : {"a", "b", "c"}) {
    manager_.Prefetch(Id(name));
    Issue();
  }
  manager_.RenewAll(1s);
  clock_.Advance(3s);
  EXPECT_EQ(source_.requests.size(), 6);
}

}  // namespace
}  // namespace culvert::identity
