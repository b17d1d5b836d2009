// PEM as people save it, and chains in any order.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <string>

#include "tests/support/test_pki.h"
#include "tls/x509/chain.h"

namespace culvert::tls {
namespace {

std::string WithNewlines(std::string_view text, std::string_view newline) {
  std::string changed;
  for (const char c : text) changed += c == '\n' ? newline : std::string_view(&c, 1);
  return changed;
}

std::string TextOf(const Result<std::vector<Certificate>>& certificates) {
  if (!certificates) return certificates.error().message;
  std::string pem;
  for (const Certificate& each : *certificates) pem += ToPem(*each);
  return pem;
}

class PemTest : public testing::Test {
 protected:
  test::Authority root_ = test::Authority::Root();
  test::Authority region_ = root_.Intermediate("region");
  test::Authority issuer_ = region_.Intermediate("issuer");
  test::Leaf leaf_ = issuer_.Issue(test::SpecFor(test::Id("web")));
  PrivateKey key_ = PrivateKey::FromPem(leaf_.key_pem).value();
};

TEST_F(PemTest, ReadsEveryLayoutOfLines) {
  for (const char* newline :
       {"\r\n", "\r", "\n\n", " \n", "\n    ", "\n\t", " ", "", "\n\xc2\xa0"}) {
    SCOPED_TRACE(testing::PrintToString(newline));
    EXPECT_EQ(TextOf(CertificatesFromPem(WithNewlines(leaf_.chain_pem, newline))), leaf_.chain_pem);
    EXPECT_TRUE(PrivateKey::FromPem(WithNewlines(leaf_.key_pem, newline)));
  }
}

TEST_F(PemTest, ReadsEveryBlockWhateverStandsBetween) {
  for (const char* between : {"\xef\xbb\xbf", "  ", "# next\n", "subject=O = a\n\n"}) {
    const std::string text = fmt::format("{0}{1}{0}{2}", between, root_.pem(), region_.pem());
    EXPECT_EQ(TextOf(CertificatesFromPem(text)), root_.pem() + region_.pem());
  }
}

TEST_F(PemTest, ABlockThatIsCommentedOutIsNotRead) {
  for (const std::string& disabled :
       {"#" + root_.pem(), WithNewlines("\n" + root_.pem(), "\n# ")}) {
    EXPECT_EQ(TextOf(CertificatesFromPem(disabled + '\n' + region_.pem())), region_.pem());
  }
}

TEST_F(PemTest, NamesWhatIsWrongWithAFile) {
  const std::string cut = root_.pem().substr(0, 200);
  EXPECT_FALSE(CertificatesFromPem(region_.pem() + cut));
  EXPECT_FALSE(CertificatesFromPem(cut + '\n' + region_.pem()));
  std::string wide = "\xff\xfe";
  for (const char c : root_.pem()) wide += {c, '\0'};
  EXPECT_TRUE(TextOf(CertificatesFromPem(wide)).contains("UTF-16"));
  const Der der = PemBlocks(root_.pem(), "CERTIFICATE").value().front();
  EXPECT_TRUE(TextOf(CertificatesFromPem(AsText(der))).contains("DER"));
}

TEST_F(PemTest, FindsTheChainOfAKeyInEveryOrder) {
  const std::string leaf = ToPem(*CertificatesFromPem(leaf_.chain_pem).value().front());
  std::array parts = {leaf, issuer_.pem(), region_.pem(), issuer_.pem()};
  std::ranges::sort(parts);
  do {
    EXPECT_EQ(TextOf(ChainOfKey(key_, parts[0] + parts[1] + parts[2] + parts[3])), leaf_.chain_pem);
  } while (std::ranges::next_permutation(parts).found);
}

TEST_F(PemTest, TakesTheLaterOfTwoLeavesForTheKeyAndNoOtherLeaf) {
  test::CertificateSpec earlier = test::SpecFor(test::Id("web"));
  earlier.not_after = test::kNow;
  const std::string old = issuer_.SignCsr(key_.MakeCsr(test::Id("web")).value(), earlier);
  const std::string other = issuer_.Issue(test::SpecFor(test::Id("db"))).chain_pem;
  EXPECT_EQ(TextOf(ChainOfKey(key_, old + other + leaf_.chain_pem + old)), leaf_.chain_pem);
  EXPECT_EQ(TextOf(ChainOfKey(key_, other)), "the certificate does not belong to the private key");
}

}  // namespace
}  // namespace culvert::tls
