// Which bundles and chains make a valid path.
#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "tests/support/test_pki.h"
#include "tests/support/tls_endpoint.h"
#include "tests/tls/expect.h"
#include "tls/handshake/verify.h"
#include "tls/x509/certificate.h"
#include "tls/x509/revocation.h"

namespace culvert::test {
namespace {

using Pems = std::vector<std::string>;

CertificateSpec Bare() { return {.key_id = ""}; }
CertificateSpec BareAndExpired() {
  return {.not_after = kNow - std::chrono::seconds(1), .key_id = ""};
}
CertificateSpec BareWith(const std::string& extension, const std::string& value) {
  return {.key_id = "", .extensions = {{extension, value}}};
}

std::string Joined(const Pems& pems) {
  std::string all;
  for (const std::string& pem : pems) all += pem;
  return all;
}

class Paths : public testing::Test {
 protected:
  void Issue(const Authority& signer, CertificateSpec spec = Bare()) {
    spec.sans = SpecFor(Id("client")).sans;
    leaf_ = signer.Issue(spec);
    leaf_.chain_pem = tls::ToPem(*tls::CertificatesFromPem(leaf_.chain_pem).value().front());
  }

  // Returns the path that a server finds, when the leaf comes with `presented`.
  Result<std::vector<tls::Der>> Handshake(const Pems& presented, const Pems& bundle) {
    TlsEndpoint server(servers_ca_.MakeCredentials(SpecFor(Id("server")), {}, Joined(bundle)),
                       tls::ServerRole{});
    TlsEndpoint client(
        tls::Credentials::Make(tls::PrivateKey::FromPem(leaf_.key_pem).value(),
                               leaf_.chain_pem + Joined(presented), servers_ca_.pem(), {})
            .value(),
        tls::ClientRole{{Id("server")}});
    Exchange(client, server);
    if (!server.session.established()) return Fail("{}", server.failure());
    return server.session.peer_chain();
  }

  void ExpectInEveryOrder(Pems presented, Pems bundle, const Pems& path) {
    const auto expected = tls::PemBlocks(leaf_.chain_pem + Joined(path), "CERTIFICATE").value();
    std::ranges::sort(presented);
    std::ranges::sort(bundle);
    do {
      do {
        const auto found = Handshake(presented, bundle);
        ASSERT_TRUE(found) << found.error().message;
        EXPECT_EQ(*found, expected);
      } while (std::ranges::next_permutation(bundle).found);
    } while (std::ranges::next_permutation(presented).found);
  }

  Authority servers_ca_ = Authority::Root("servers");
  Authority root_ = Authority::Root("root", Bare());
  Authority namesake_ = Authority::Root("root", Bare());
  Authority ca_ = root_.Intermediate("ca", Bare());
  Leaf leaf_;
};

TEST_F(Paths, LeadPastNamesakesExpiredTwinsAndDuplicatesInTheBundle) {
  Issue(ca_);
  const std::string expired = root_.Certify(root_, BareAndExpired()).pem();
  ExpectInEveryOrder({ca_.pem()}, {namesake_.pem(), expired, root_.pem(), root_.pem()},
                     {ca_.pem(), root_.pem()});
}

TEST_F(Paths, LeadPastTheSameAmongThePresented) {
  Issue(ca_);
  ExpectInEveryOrder(
      {root_.Intermediate("ca", Bare()).pem(), ca_.pem(),
       root_.Certify(ca_, BareAndExpired()).pem(), namesake_.Certify(ca_, Bare()).pem()},
      {root_.pem()}, {ca_.pem(), root_.pem()});
}

TEST_F(Paths, EndAtTheRightIntermediateOfTheBundleOrPassAWrongOne) {
  Issue(ca_);
  const std::string sibling = root_.Intermediate("ca", Bare()).pem();
  ExpectInEveryOrder({}, {sibling, ca_.pem()}, {ca_.pem()});
  ExpectInEveryOrder({ca_.pem()}, {sibling, root_.pem()}, {ca_.pem(), root_.pem()});
}

TEST_F(Paths, CrossFromOneRootToAnotherEvenOfTheSameName) {
  Issue(ca_);
  for (const Authority& other : {Authority::Root("other", Bare()), namesake_}) {
    const std::string cross = other.Certify(root_, Bare()).pem();
    const std::string back = root_.Certify(other, Bare()).pem();
    ExpectInEveryOrder({ca_.pem(), root_.pem(), cross, back}, {other.pem()},
                       {ca_.pem(), cross, other.pem()});
  }
}

TEST_F(Paths, ReachARootThatNowHasAnotherKeyIdentifierAndHeedItsRevocations) {
  const Authority before = Authority::Root();
  const Authority after = before.Certify(before, {.key_id = "01:02:03"});
  Issue(before, {});
  const auto path = Handshake({}, {after.pem()});
  ASSERT_TRUE(path) << path.error().message;
  const auto list = tls::RevocationList::Parse(after.Revoke({leaf_.chain_pem})).value();
  EXPECT_TRUE(FailsWith(list->Check(*path), "is revoked"));
}

TEST_F(Paths, ThatTheSearchFindsMeetEveryRule) {
  const Pems bundle{namesake_.pem(), root_.pem(), Authority::Root("root", Bare()).pem()};
  Issue(ca_, BareAndExpired());
  EXPECT_TRUE(FailsWith(Handshake({ca_.pem()}, bundle), "sa/client\" expired"));
  Issue(ca_, {.extended_key_usage = "serverAuth", .key_id = ""});
  EXPECT_TRUE(FailsWith(Handshake({ca_.pem()}, bundle), "key usage"));
  Issue(ca_, BareWith("nsComment", "critical,unknown to verifiers"));
  EXPECT_TRUE(FailsWith(Handshake({ca_.pem()}, bundle), "critical extension"));
  Issue(ca_);
  EXPECT_TRUE(FailsWith(Handshake({root_.Certify(ca_, BareAndExpired()).pem()}, bundle),
                        "\"O=ca\" expired"));
  EXPECT_TRUE(FailsWith(Handshake({ca_.pem()}, {namesake_.pem()}), "unknown issuer"));

  const CertificateSpec fenced = BareWith("nameConstraints", "critical,permitted;URI:elsewhere");
  EXPECT_TRUE(FailsWith(Handshake({root_.Certify(ca_, fenced).pem()}, bundle), "subtree"));
  EXPECT_TRUE(
      FailsWith(Handshake({ca_.pem(), namesake_.Certify(root_, fenced).pem()}, {namesake_.pem()}),
                "subtree"));
}

// The leaf's issuer is there, but a dozen CAs of the same name sign each other, and none is valid.
TEST_F(Paths, AreNotSoughtForEverInATangle) {
  std::vector<Authority> tangle{root_.Intermediate("ca", BareAndExpired())};
  Pems presented{tangle.front().pem()};
  while (tangle.size() < 12) tangle.push_back(tangle.back().Intermediate("ca", Bare()));
  for (const Authority& signer : tangle) {
    for (const Authority& subject : tangle)
      presented.push_back(signer.Certify(subject, Bare()).pem());
  }
  Issue(tangle.front());
  EXPECT_TRUE(FailsWith(Handshake(presented, {root_.pem()}), "expired"));
}

TEST_F(Paths, NeedAPolicyIfACaOrTheAnchorRequiresOne) {
  const std::string policy = "DER:30:06:30:04:06:02:2a:03";  // 1.2.3
  const std::string any_policy = "DER:30:08:30:06:06:04:55:1d:20:00";
  CertificateSpec spec = BareWith("policyConstraints", "critical,requireExplicitPolicy:0");
  spec.extensions["certificatePolicies"] = policy;
  spec.extensions["inhibitAnyPolicy"] = "critical,0";
  const Authority strict = root_.Intermediate("strict", spec);
  for (const std::string& anchor : {root_.pem(), strict.pem()}) {
    Issue(strict);
    EXPECT_TRUE(FailsWith(Handshake({strict.pem()}, {anchor}), "certificate policy"));
    Issue(strict, BareWith("certificatePolicies", any_policy));
    EXPECT_TRUE(FailsWith(Handshake({strict.pem()}, {anchor}), "certificate policy"));
    Issue(strict, BareWith("certificatePolicies", policy));
    EXPECT_TRUE(Handshake({strict.pem()}, {anchor}));
  }

  // This CA lists a policy too, because OpenSSL 3.0.19 leaks the constraints of one that lists
  // none.
  spec = BareWith("policyConstraints", "critical,requireExplicitPolicy:2");
  spec.extensions["certificatePolicies"] = policy;
  const Authority distant = root_.Intermediate("distant", spec);
  Issue(distant);
  EXPECT_TRUE(Handshake({distant.pem()}, {root_.pem()}));
  EXPECT_TRUE(Handshake({}, {distant.pem()}));
}

TEST_F(Paths, OfAnImportedPeerWhoseNamesWeWouldRefuseCountAsExpired) {
  const std::string identity = Id("client").uri();
  const auto expiry_with = [&](const std::string& first, const std::string& second) {
    const Leaf leaf = ca_.Issue({.sans = {"URI:" + first, second}});
    return tls::ImportPeer({.peer_identity = first,
                            .peer_chain = tls::PemBlocks(leaf.chain_pem, "CERTIFICATE").value()})
        .value()
        .path_expiry;
  };
  EXPECT_EQ(expiry_with(identity, "DNS:x"), CertificateSpec().not_after);
  EXPECT_LT(expiry_with(identity, "URI:https://x"), kNow);
  EXPECT_LT(expiry_with(identity + "?x", "DNS:x"), kNow);
}

}  // namespace
}  // namespace culvert::test
