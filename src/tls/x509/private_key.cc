#include "tls/x509/private_key.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "tls/x509/openssl.h"
#include "tls/x509/pem.h"

namespace culvert::tls {
namespace {

// Without this, OpenSSL would ask the terminal for an encrypted key's password.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*argument*/) { return -1; }

void FreeExtensions(X509_EXTENSIONS* extensions) {
  sk_X509_EXTENSION_pop_free(extensions, X509_EXTENSION_free);
}

// The SAN is built field by field, because OpenSSL's text form would give meaning to a comma in the
// URI.
bool AddUriSan(X509_REQ* request, const std::string& uri) {
  const Owned<GENERAL_NAMES, GENERAL_NAMES_free> names(GENERAL_NAMES_new());
  GENERAL_NAME* name = a2i_GENERAL_NAME(nullptr, nullptr, nullptr, GEN_URI, uri.c_str(), 0);
  if (name == nullptr || sk_GENERAL_NAME_push(names.get(), name) <= 0) {
    GENERAL_NAME_free(name);
    return false;
  }
  X509_EXTENSIONS* extensions = nullptr;
  // The extension is critical, because the subject is empty (RFC 5280, section 4.2.1.6).
  const int added = X509V3_add1_i2d(&extensions, NID_subject_alt_name, names.get(), 1, 0);
  const Owned<X509_EXTENSIONS, FreeExtensions> owner(extensions);
  return added == 1 && X509_REQ_add_extensions(request, extensions) == 1;
}

}  // namespace

Result<PrivateKey> PrivateKey::Generate() {
  const Owned<EVP_PKEY_CTX, EVP_PKEY_CTX_free> context(
      EVP_PKEY_CTX_new_from_name(nullptr, "EC", nullptr));
  EVP_PKEY* key = nullptr;
  if (context == nullptr || EVP_PKEY_keygen_init(context.get()) != 1 ||
      EVP_PKEY_CTX_set_group_name(context.get(), "P-256") != 1 ||
      EVP_PKEY_generate(context.get(), &key) != 1) {
    return FailOpenSsl("cannot generate a P-256 key");
  }
  return PrivateKey({key, EVP_PKEY_free});
}

Result<PrivateKey> PrivateKey::FromPem(std::string_view pem) {
  const TidyPem tidy(pem);
  const OwnedBio bio = ReadingBio(tidy.text());
  EVP_PKEY* key = bio ? PEM_read_bio_PrivateKey(bio.get(), nullptr, NoPassword, nullptr) : nullptr;
  if (key == nullptr) {
    ERR_clear_error();
    const bool encrypted = pem.contains("ENCRYPTED");
    return Fail(
        "not an unencrypted PEM private key{}",
        encrypted ? ": it has a passphrase, which `openssl pkey` removes" : EncodingHint(pem));
  }
  return PrivateKey({key, EVP_PKEY_free});
}

Result<std::string> PrivateKey::MakeCsr(const SpiffeId& identity) const {
  const Owned<X509_REQ, X509_REQ_free> request(X509_REQ_new());
  const OwnedBio pem = WritingBio();
  if (request == nullptr || X509_REQ_set_pubkey(request.get(), get()) != 1 ||
      !AddUriSan(request.get(), identity.uri()) ||
      X509_REQ_sign(request.get(), get(), EVP_sha256()) <= 0 ||
      PEM_write_bio_X509_REQ(pem.get(), request.get()) != 1) {
    return FailOpenSsl("cannot make a certificate request");
  }
  return BioText(pem.get());
}

}  // namespace culvert::tls
