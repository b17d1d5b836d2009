#include "tls/handshake/credentials.h"

#include <gtest/gtest.h>

#include "tests/support/test_pki.h"
#include "tests/tls/expect.h"
#include "tls/x509/certificate.h"

namespace culvert::test {
namespace {

using tls::Credentials;
using tls::PrivateKey;

TEST(Credentials, AreMadeFromAFreshKeyAndItsSignedRequest) {
  const Authority ca = Authority::Root().Intermediate();
  const PrivateKey key = PrivateKey::Generate().value();
  CertificateSpec spec{.sans = {"DNS:x", "URI:" + Id("a").uri()},
                       .not_before = kNow,
                       .not_after = kNow + std::chrono::hours(1),
                       .serial_number = 123'456'789'012};
  const std::string leaf = ca.SignCsr(key.MakeCsr(Id("a")).value(), spec);
  const auto made =
      Credentials::Make(key, leaf + ca.intermediates_pem(), ca.root_pem(), {}).value();
  EXPECT_EQ(made->identity(), Id("a"));
  EXPECT_EQ(made->not_before(), spec.not_before);
  EXPECT_EQ(made->not_after(), spec.not_after);
  ASSERT_EQ(made->chain().size(), 2U);
  EXPECT_EQ(made->chain()[0].pem, leaf);
  EXPECT_EQ(made->chain()[0].serial_number, "123456789012");
  EXPECT_EQ(made->roots().at(0).pem, ca.root_pem());
}

TEST(Credentials, RefuseALeafWithASecondUri) {
  const Authority ca = Authority::Root();
  const Leaf leaf = ca.Issue({.sans = {"URI:" + Id("a").uri(), "URI:https://x"}});
  const PrivateKey key = PrivateKey::FromPem(leaf.key_pem).value();
  EXPECT_TRUE(
      FailsWith(Credentials::Make(key, leaf.chain_pem, ca.root_pem(), {}), "more than one URI"));
}

TEST(Credentials, NameWhatIsWrongWithTheirParts) {
  const Authority ca = Authority::Root();
  const Leaf leaf = ca.Issue(SpecFor(Id("a")));
  const PrivateKey key = PrivateKey::FromPem(leaf.key_pem).value();
  const auto make = [&](const std::string& chain, const std::string& roots) {
    return Credentials::Make(key, chain, roots, {});
  };
  const std::string junk = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
  EXPECT_TRUE(make("# note\n" + leaf.key_pem + leaf.chain_pem, ca.root_pem() + ca.root_pem()));
  EXPECT_TRUE(FailsWith(make("", ca.root_pem()), "certificate chain: no PEM certificate"));
  EXPECT_TRUE(FailsWith(make(leaf.chain_pem, "text"), "root certificates: no PEM certificate"));
  EXPECT_TRUE(FailsWith(make(leaf.chain_pem + junk, ca.root_pem()), "certificate 2 is malformed"));
  EXPECT_TRUE(FailsWith(make(leaf.chain_pem, ca.root_pem() + ca.root_pem().substr(0, 200)),
                        "malformed PEM"));
  EXPECT_TRUE(FailsWith(make(ca.root_pem(), ca.root_pem()), "no SPIFFE identity"));
  EXPECT_TRUE(FailsWith(make(ca.Issue(SpecFor(Id("a"))).chain_pem, ca.root_pem()),
                        "does not belong to the private key"));
}

TEST(Credentials, ADateBeyondTheClockIsClamped) {
  const tls::Owned<ASN1_TIME, ASN1_TIME_free> never(ASN1_TIME_new());
  ASSERT_EQ(ASN1_TIME_set_string(never.get(), "99991231235959Z"), 1);
  EXPECT_GT(tls::ToWallTime(never.get()).value(), WallTime::max() - std::chrono::seconds(1));
}

}  // namespace
}  // namespace culvert::test
