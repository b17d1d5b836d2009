// Keys, certificates and revocation lists as they come from files and CAs.
#include "tls/handshake/credentials.h"

#include <gtest/gtest.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <cerrno>

#include "tests/support/test_pki.h"
#include "tests/tls/expect.h"
#include "tls/x509/certificate.h"
#include "tls/x509/revocation.h"

namespace culvert::test {
namespace {

using tls::Credentials;
using tls::PrivateKey;
using tls::RevocationList;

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

TEST(PrivateKey, ARequestHasNoSubjectAndExactlyTheOneSan) {
  const SpiffeId id = SpiffeId::Restore(Id("a").uri() + ",DNS:b").value();
  const std::string pem = PrivateKey::Generate()->MakeCsr(id).value();
  const tls::Owned<X509_REQ, X509_REQ_free> request(
      PEM_read_bio_X509_REQ(tls::ReadingBio(pem).get(), nullptr, nullptr, nullptr));
  EXPECT_EQ(X509_NAME_entry_count(X509_REQ_get_subject_name(request.get())), 0);
  X509_EXTENSIONS* extensions = X509_REQ_get_extensions(request.get());
  EXPECT_EQ(sk_X509_EXTENSION_num(extensions), 1);
  const tls::Certificate holder(X509_new());
  X509_add_ext(holder.get(), sk_X509_EXTENSION_value(extensions, 0), -1);
  sk_X509_EXTENSION_pop_free(extensions, X509_EXTENSION_free);
  EXPECT_EQ(tls::UriSans(*holder), std::vector{id.uri()});
}

TEST(PrivateKey, RefusesAnEncryptedKeyWithoutAskingForItsPassword) {
  const tls::OwnedBio pem = tls::WritingBio();
  ASSERT_EQ(PEM_write_bio_PrivateKey(pem.get(), PrivateKey::Generate()->get(), EVP_aes_128_cbc(),
                                     AsBytes("word").data(), 4, nullptr, nullptr),
            1);
  EXPECT_TRUE(FailsWith(PrivateKey::FromPem(tls::BioText(pem.get())), "unencrypted"));
  EXPECT_TRUE(FailsWith(PrivateKey::FromPem(""), "unencrypted"));
}

class Revocation : public testing::Test {
 protected:
  static Result<> Check(std::string_view lists, const std::string& chain_pem) {
    return RevocationList::Parse(lists).value()->Check(
        tls::PemBlocks(chain_pem, "CERTIFICATE").value());
  }

  // Twice, since the second answer is a remembered one.
  [[nodiscard]] Result<> CheckSignatures(std::string_view lists) const {
    const auto list = RevocationList::Parse(lists).value();
    const auto path = tls::PemBlocks(chain_ + root_.root_pem(), "CERTIFICATE").value();
    const bool first = list->CheckSignatures(path).has_value();
    Result<> second = list->CheckSignatures(path);
    EXPECT_EQ(second.has_value(), first);
    return second;
  }

  // The list, changed after it was signed.
  static std::string Edited(const std::string& pem, void (*edit)(X509_CRL*)) {
    const tls::Owned<X509_CRL, X509_CRL_free> list(
        PEM_read_bio_X509_CRL(tls::ReadingBio(pem).get(), nullptr, nullptr, nullptr));
    edit(list.get());
    i2d_re_X509_CRL_tbs(list.get(), nullptr);
    const tls::OwnedBio edited = tls::WritingBio();
    PEM_write_bio_X509_CRL(edited.get(), list.get());
    return tls::BioText(edited.get());
  }
  static void DropAnEntry(X509_CRL* list) {
    X509_REVOKED_free(sk_X509_REVOKED_pop(X509_CRL_get_REVOKED(list)));
  }
  static void DropTheKeyIdentifier(X509_CRL* list) {
    X509_EXTENSION_free(X509_CRL_delete_ext(list, 0));
  }

  Authority root_ = Authority::Root();
  Authority ca_ = root_.Intermediate();
  CertificateSpec spec_{.sans = {"URI:" + Id("a").uri()}, .serial_number = 200};
  std::string chain_ = ca_.Issue(spec_).chain_pem;
  std::string list_ = ca_.Revoke({chain_});
  std::string der_{AsText(tls::PemBlocks(list_, "X509 CRL").value().front())};
};

TEST_F(Revocation, FindsALeafInPemOrDerThoughTheListHasExpired) {
  for (const std::string& lists : {list_, der_, root_.Revoke({}) + list_, "# note\n" + list_}) {
    const Result<> checked = Check(lists, chain_);
    ASSERT_TRUE(FailsWith(checked, "sa/a\", serial number 200, is revoked"));
    EXPECT_TRUE(Check(lists, ca_.Issue(SpecFor(Id("a"))).chain_pem));
  }
}

TEST_F(Revocation, FindsAnIntermediate) {
  EXPECT_TRUE(FailsWith(Check(root_.Revoke({ca_.intermediates_pem()}), chain_), "O=intermediate"));
}

TEST_F(Revocation, EveryListOfAnIssuerCounts) {
  EXPECT_FALSE(Check(ca_.Revoke({}) + list_, chain_));
}

TEST_F(Revocation, TheSameSerialNumberFromAnotherIssuerPasses) {
  EXPECT_TRUE(Check(list_, root_.Issue(spec_).chain_pem));
  EXPECT_TRUE(Check(list_, root_.Intermediate().Issue(spec_).chain_pem));  // Same name, new key.
}

TEST_F(Revocation, ARootCannotRevokeItself) {
  EXPECT_TRUE(Check(root_.Revoke({root_.root_pem()}), chain_ + root_.root_pem()));
}

TEST_F(Revocation, ListsThatTheirCasSignedAndListsOfOtherCasPass) {
  EXPECT_TRUE(CheckSignatures(list_ + root_.Revoke({})));
  EXPECT_TRUE(CheckSignatures(Edited(list_, [](X509_CRL*) {})));
  EXPECT_TRUE(CheckSignatures(root_.Intermediate().Revoke({})));  // Same name, new key.
  EXPECT_TRUE(CheckSignatures(Edited(Authority::Root("other").Revoke({chain_}), DropAnEntry)));
}

TEST_F(Revocation, AListThatLostAnEntryAfterItWasSignedRefusesAllUnderItsCa) {
  const std::string emptied = Edited(list_, DropAnEntry);
  EXPECT_TRUE(FailsWith(CheckSignatures(emptied), "CA \"O=intermediate\" does not bear"));
  EXPECT_TRUE(Check(emptied, chain_));  // Open tunnels stay.
  const std::string of_root = Edited(root_.Revoke({ca_.intermediates_pem()}), DropAnEntry);
  EXPECT_TRUE(FailsWith(CheckSignatures(list_ + of_root), "CA \"O=root\" does not bear"));
}

TEST_F(Revocation, ANamesakesListWithNoKeyIdentifierNeedsOurCasOwnBesideIt) {
  const std::string namesakes = Edited(root_.Intermediate().Revoke({}), DropTheKeyIdentifier);
  EXPECT_TRUE(FailsWith(CheckSignatures(namesakes), "does not bear"));
  EXPECT_TRUE(CheckSignatures(namesakes + ca_.Revoke({})));
}

TEST_F(Revocation, AListWithABadSignatureStillRevokes) {
  EXPECT_TRUE(FailsWith(Check(Edited(list_, DropTheKeyIdentifier), chain_), "is revoked"));
}

TEST_F(Revocation, EmptyInputRevokesNothing) {
  EXPECT_TRUE(Check("", chain_));
  EXPECT_TRUE(Check("\n", chain_));
}

TEST_F(Revocation, DamagedInputIsAnErrorAndNotAnEmptyList) {
  EXPECT_TRUE(FailsWith(RevocationList::Parse("junk"), "neither PEM nor DER"));
  EXPECT_TRUE(FailsWith(RevocationList::Parse(chain_), "no PEM block is a revocation list"));
  EXPECT_TRUE(FailsWith(RevocationList::Parse(list_ + list_.substr(0, 99)), "malformed PEM"));
  EXPECT_TRUE(FailsWith(RevocationList::Parse(der_ + der_), "other bytes follow"));
  for (std::size_t size = 1; size < der_.size(); ++size) {
    ASSERT_FALSE(RevocationList::Parse(der_.substr(0, size))) << size;
  }
}

TEST_F(Revocation, DeltaAndIndirectListsAreRefusedAndNotMisread) {
  const std::string delta = Edited(list_, [](X509_CRL* list) {
    const tls::Owned<ASN1_INTEGER, ASN1_INTEGER_free> base(ASN1_INTEGER_new());
    ASN1_INTEGER_set(base.get(), 1);
    X509_CRL_add1_ext_i2d(list, NID_delta_crl, base.get(), 1, X509V3_ADD_DEFAULT);
  });
  EXPECT_TRUE(FailsWith(RevocationList::Parse(delta), "delta lists are not supported"));

  const std::string indirect = Edited(list_, [](X509_CRL* list) {
    const tls::Owned<GENERAL_NAMES, GENERAL_NAMES_free> issuer(GENERAL_NAMES_new());
    sk_GENERAL_NAME_push(issuer.get(),
                         a2i_GENERAL_NAME(nullptr, nullptr, nullptr, GEN_DNS, "other.example", 0));
    X509_REVOKED_add1_ext_i2d(sk_X509_REVOKED_value(X509_CRL_get_REVOKED(list), 0),
                              NID_certificate_issuer, issuer.get(), 1, X509V3_ADD_DEFAULT);
  });
  EXPECT_TRUE(FailsWith(RevocationList::Parse(indirect), "indirect lists are not supported"));
}

TEST_F(Revocation, AnUnreadableCertificateFailsClosed) {
  const auto list = RevocationList::Parse(list_).value();
  for (const tls::Der& der : {tls::Der{}, tls::Der{0x30, 0x02, 0x30, 0x00}}) {
    EXPECT_TRUE(FailsWith(list->Check({&der, 1}), "cannot be read"));
  }
}

}  // namespace
}  // namespace culvert::test
