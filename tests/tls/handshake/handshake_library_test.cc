// The narrow library context must lose nothing that a handshake needs, nor bypass openssl.cnf.
#include "tls/handshake/handshake_library.h"

#include <gtest/gtest.h>
#include <openssl/evp.h>
#include <openssl/provider.h>
#include <openssl/x509.h>

#include <cstdlib>

#include "tls/x509/openssl.h"

namespace culvert::test {
namespace {

using AnyKey = tls::Owned<EVP_PKEY, EVP_PKEY_free>;

TEST(HandshakeLibrary, DecodesEveryKindOfKeyThatSignsInTls13) {
  const tls::Owned<EVP_PKEY_CTX, EVP_PKEY_CTX_free> pss(
      EVP_PKEY_CTX_new_from_name(nullptr, "RSA-PSS", nullptr));
  EVP_PKEY* pss_key = nullptr;
  ASSERT_EQ(EVP_PKEY_keygen_init(pss.get()), 1);
  ASSERT_EQ(EVP_PKEY_generate(pss.get(), &pss_key), 1);
  for (EVP_PKEY* made : {EVP_EC_gen("P-256"), EVP_EC_gen("P-384"), EVP_EC_gen("P-521"),
                         EVP_RSA_gen(2048), pss_key, EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"),
                         EVP_PKEY_Q_keygen(nullptr, nullptr, "ED448")}) {
    const AnyKey key(made);
    unsigned char* der = nullptr;
    const int size = i2d_PUBKEY(key.get(), &der);
    const unsigned char* next = der;
    const AnyKey decoded(d2i_PUBKEY_ex(nullptr, &next, size, tls::HandshakeLibrary(), nullptr));
    OPENSSL_free(der);
    EXPECT_EQ(EVP_PKEY_eq(key.get(), decoded.get()), 1) << EVP_PKEY_get0_type_name(key.get());
  }
}

// The choice is made once in a process, so each case runs in a fresh one.
class HandshakeLibraryDeathTest : public testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  [[noreturn]] static void ExitWithWhetherNarrow() {
    std::_Exit(tls::HandshakeLibrary() == nullptr ? 0 : 1);
  }
};

TEST_F(HandshakeLibraryDeathTest, IsNarrowOnlyBeforeOpenSsl32) {
  EXPECT_EXIT(ExitWithWhetherNarrow(),
              testing::ExitedWithCode(OpenSSL_version_num() < 0x30200000 ? 1 : 0), "");
}

TEST_F(HandshakeLibraryDeathTest, IsTheDefaultWhereFipsIsAskedFor) {
  EXPECT_EXIT((EVP_default_properties_enable_fips(nullptr, 1), ExitWithWhetherNarrow()),
              testing::ExitedWithCode(0), "");
}

TEST_F(HandshakeLibraryDeathTest, IsTheDefaultBesideAnotherProvider) {
  EXPECT_EXIT((OSSL_PROVIDER_load(nullptr, "default"), OSSL_PROVIDER_load(nullptr, "base"),
               ExitWithWhetherNarrow()),
              testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace culvert::test
