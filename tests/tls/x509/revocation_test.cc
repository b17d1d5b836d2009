#include "tls/x509/revocation.h"

#include <gtest/gtest.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "tests/support/test_pki.h"
#include "tests/tls/expect.h"
#include "tls/x509/certificate.h"

namespace culvert::test {
namespace {

using tls::RevocationList;

class Revocation : public testing::Test {
 protected:
  static Result<> Check(std::string_view lists, const std::string& chain_pem) {
    return RevocationList::Parse(lists).value()->Check(
        tls::PemBlocks(chain_pem, "CERTIFICATE").value());
  }

  // Checks twice, since the second answer comes from the cache.
  [[nodiscard]] Result<> CheckSignatures(std::string_view lists) const {
    const auto list = RevocationList::Parse(lists).value();
    const auto path = tls::PemBlocks(chain_ + root_.root_pem(), "CERTIFICATE").value();
    const bool first = list->CheckSignatures(path).has_value();
    Result<> second = list->CheckSignatures(path);
    EXPECT_EQ(second.has_value(), first);
    return second;
  }

  // Returns the list, changed after it was signed.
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
