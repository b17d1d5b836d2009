#include "identity/own_certificate.h"

#include <gtest/gtest.h>

#include <string>

#include "tests/support/test_pki.h"

namespace culvert::identity {
namespace {

using namespace std::chrono_literals;
using std::chrono::days;
using test::kNow;

class OwnCertificateTest : public testing::Test {
 protected:
  std::string Verdict(const std::shared_ptr<const tls::Credentials>& own) {
    const Result<> works = Assess(*own, revocations_.get(), kNow).works;
    return works ? "works" : works.error().message;
  }
  std::string VerdictWith(void (*change)(test::CertificateSpec&)) {
    test::CertificateSpec spec = spec_;
    change(spec);
    return Verdict(root_.MakeCredentials(spec));
  }

  test::Authority root_ = test::Authority::Root();
  test::CertificateSpec spec_ = test::SpecFor(test::Id("web"));
  std::shared_ptr<const tls::RevocationList> revocations_;
};

TEST_F(OwnCertificateTest, ALeafMustServeBothSidesOfTlsNow) {
  const std::pair<void (*)(test::CertificateSpec&), const char*> cases[] = {
      {[](auto& spec) { spec.not_before = kNow + kIssuerSkew; }, "works"},
      {[](auto& spec) { spec.not_before = kNow + kIssuerSkew + 1s; }, "is not valid until"},
      {[](auto& spec) { spec.not_after = kNow; }, "expired at"},
      {[](auto& spec) { spec.extended_key_usage = ""; }, "works"},
      {[](auto& spec) { spec.extended_key_usage = "serverAuth"; }, "forbids this side"},
      {[](auto& spec) { spec.extended_key_usage = "clientAuth"; }, "forbids this side"},
      {[](auto& spec) { spec.key_usage = "digitalSignature,cRLSign"; }, "not a workload's"},
      {[](auto& spec) { spec.ca = true; }, "is a CA's"},
  };
  for (const auto& [change, expected] : cases) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, expected, VerdictWith(change));
  }
}

TEST_F(OwnCertificateTest, ItsCasMustBeTrustedValidAndNotRevoked) {
  const test::Authority issuer = root_.Intermediate();
  EXPECT_EQ(Verdict(issuer.MakeCredentials(spec_, {}, issuer.pem())), "works");
  EXPECT_TRUE(Verdict(root_.MakeCredentials(spec_, {}, test::Authority::Root().pem()))
                  .contains("unknown issuer"));
  EXPECT_TRUE(Verdict(test::Authority::Root("old", {.not_after = kNow}).MakeCredentials(spec_))
                  .contains("old\" expired at"));
  revocations_ = tls::RevocationList::Parse(root_.Revoke({issuer.pem()})).value();
  EXPECT_TRUE(Verdict(issuer.MakeCredentials(spec_)).contains("revoked"));
  EXPECT_EQ(Verdict(root_.MakeCredentials(spec_)), "works");
}

TEST_F(OwnCertificateTest, DependsOnlyOnItsOwnPathAndOnTheLatestCopyOfARoot) {
  const test::Authority brief = test::Authority::Root("root", {.not_after = kNow + 1h});
  const test::Authority reissued = brief.Certify(brief, {.not_after = kNow + 9h});
  const std::string roots =
      test::Authority::Root("other", {.not_after = kNow + 1s}).pem() + brief.pem() + reissued.pem();
  const std::vector<Validity> path =
      Assess(*brief.Intermediate().MakeCredentials(spec_, {}, roots), nullptr, kNow).path;
  ASSERT_EQ(path.size(), 3);
  EXPECT_EQ(path[1].kind, CertificateKind::kIntermediate);
  EXPECT_EQ(path[2].kind, CertificateKind::kRoot);
  EXPECT_EQ(path[2].not_after, kNow + 9h);
}

TEST(ExpiryNotice, ComesInProportionToTheLifetime) {
  for (const Duration lifetime : {Duration(1h), Duration(days(90)), Duration(days(3650))}) {
    const Validity leaf{CertificateKind::kLeaf, "web", kNow - lifetime, kNow};
    const Validity root{CertificateKind::kRoot, "root", kNow - lifetime, kNow};
    EXPECT_FALSE(ExpiryNotice(leaf, kNow - (lifetime / 4) - 1s));
    EXPECT_TRUE(ExpiryNotice(leaf, kNow - (lifetime / 4)));
    EXPECT_FALSE(ExpiryNotice(root, kNow - (lifetime / 10) - 1s));
    EXPECT_TRUE(ExpiryNotice(root, kNow - (lifetime / 10)));
    EXPECT_EQ(ExpiryNotice(root, kNow), "the root \"root\" expired at 2030-01-01T00:00:00Z");
  }
  EXPECT_FALSE(ExpiryNotice({.not_before = WallTime::min(), .not_after = WallTime::max()}, kNow));
}

TEST(ExpiryLog, SpeaksDailyThenMoreOftenAndOnceForASharedRoot) {
  const Validity root{CertificateKind::kRoot, "root", kNow - days(100), kNow};
  ExpiryLog expiries;
  std::vector<Duration> left;
  for (WallTime now = kNow - days(20); now < kNow + 12h; now += 1min) {
    for (int identity = 0; identity < 2; ++identity) {
      if (expiries.IsDue(root, now)) left.push_back(kNow - now);
    }
  }
  ASSERT_GT(left.size(), 12);
  EXPECT_EQ(left[0], days(10));
  EXPECT_EQ(left[9], days(1));
  EXPECT_EQ(left[10], 12h);
  EXPECT_EQ(left.back(), 0s);
  EXPECT_LT(left.size(), 25);
}

}  // namespace
}  // namespace culvert::identity
