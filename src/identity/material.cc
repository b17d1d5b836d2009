#include "identity/material.h"

#include <openssl/crypto.h>
#include <openssl/pem.h>

#include "base/bytes.h"
#include "tls/x509/openssl.h"

namespace culvert::identity {

Result<std::string> CertificatesToPem(std::string_view der) {
  const tls::OwnedBio input = tls::ReadingBio(der);
  const tls::OwnedBio pem = tls::WritingBio();
  if (!input || !pem) return tls::FailOpenSsl("cannot read certificates");
  while (BIO_ctrl_pending(input.get()) > 0) {
    const tls::Owned<X509, X509_free> certificate(d2i_X509_bio(input.get(), nullptr));
    if (!certificate || PEM_write_bio_X509(pem.get(), certificate.get()) != 1) {
      return tls::FailOpenSsl("a certificate is malformed");
    }
  }
  return tls::BioText(pem.get());
}

Result<tls::PrivateKey> KeyFromDer(std::string_view der) {
  const tls::OwnedBio bio = tls::WritingBio();  // It wipes its memory when freed.
  if (!bio || PEM_write_bio(bio.get(), PEM_STRING_PKCS8INF, "", AsBytes(der).data(),
                            std::ssize(der)) <= 0) {
    return tls::FailOpenSsl("the key is malformed");
  }
  std::string pem = tls::BioText(bio.get());
  Result<tls::PrivateKey> key = tls::PrivateKey::FromPem(pem);
  Wipe(pem);
  if (!key) return Fail("the key is malformed");
  return key;
}

void Wipe(std::string& secret) { OPENSSL_cleanse(secret.data(), secret.size()); }

CredentialsResult CredentialsCache::Get(const tls::PrivateKey& key, const std::string& chain_pem,
                                        const std::string& roots_pem, const tls::Policy& policy) {
  if (credentials_ && chain_pem == chain_pem_ && roots_pem == roots_pem_) return credentials_;
  CredentialsResult made = tls::Credentials::Make(key, chain_pem, roots_pem, policy);
  if (made) {
    chain_pem_ = chain_pem;
    roots_pem_ = roots_pem;
    credentials_ = *made;
  }
  return made;
}

}  // namespace culvert::identity
