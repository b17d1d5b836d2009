#include "tls/x509/private_key.h"

#include <gtest/gtest.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "tests/support/test_pki.h"
#include "tests/tls/expect.h"
#include "tls/x509/certificate.h"

namespace culvert::test {
namespace {

using tls::PrivateKey;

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

}  // namespace
}  // namespace culvert::test
