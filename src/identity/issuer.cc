#include "identity/issuer.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <ctime>

#include "base/bytes.h"
#include "base/time_text.h"
#include "tls/x509/chain.h"

namespace culvert::identity {
namespace {

// RFC 5280 allows 20 bytes, and the number must be positive.
constexpr int kSerialBits = 127;

WallTime StartOf(const X509& certificate) {
  return tls::ToWallTime(X509_get0_notBefore(&certificate)).value_or(WallTime());
}

WallTime EndOf(const X509& certificate) {
  return tls::ToWallTime(X509_get0_notAfter(&certificate)).value_or(WallTime());
}

bool SetTime(ASN1_TIME* field, WallTime time) {
  return ASN1_TIME_set(field, std::chrono::system_clock::to_time_t(time)) != nullptr;
}

// Returns a certificate that lacks its names, extensions and signature, or null.
tls::Certificate Draft(EVP_PKEY* key, WallTime now, WallTime not_after) {
  tls::Certificate draft(X509_new());
  const tls::Owned<BIGNUM, BN_free> serial(BN_new());
  const bool made =
      draft && serial && X509_set_version(draft.get(), X509_VERSION_3) == 1 &&
      BN_rand(serial.get(), kSerialBits, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
      BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(draft.get())) != nullptr &&
      SetTime(X509_getm_notBefore(draft.get()), now - kBackdating) &&
      SetTime(X509_getm_notAfter(draft.get()), not_after) && X509_set_pubkey(draft.get(), key) == 1;
  return made ? std::move(draft) : nullptr;
}

// The values are in the syntax of x509v3_config(5).
bool Sign(X509* draft, std::initializer_list<std::pair<int, std::string>> extensions, X509* issuer,
          const tls::PrivateKey& issuer_key) {
  if (X509_set_issuer_name(draft, X509_get_subject_name(issuer)) != 1) return false;
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, draft, nullptr, nullptr, 0);
  for (const auto& [nid, value] : extensions) {
    const tls::Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, &context, nid, value.c_str()));
    if (!extension || X509_add_ext(draft, extension.get(), -1) != 1) return false;
  }
  // With no digest named, OpenSSL takes the one that suits the key.
  return X509_sign(draft, issuer_key.get(), nullptr) > 0;
}

Result<Issued> WithKey(Issued issued, const tls::PrivateKey& key) {
  const tls::OwnedBio pem = tls::WritingBio();
  if (PEM_write_bio_PrivateKey(pem.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) != 1) {
    return tls::FailOpenSsl("cannot encode the key");
  }
  issued.key_pem = tls::BioText(pem.get());
  return issued;
}

Result<tls::Certificate> OnlyLeafOf(std::string_view chain_pem) {
  Result<std::vector<tls::Certificate>> chain = tls::CertificatesFromPem(chain_pem);
  if (!chain) return std::unexpected(chain.error());
  std::erase_if(*chain, [](const auto& each) { return X509_check_ca(each.get()) != 0; });
  if (chain->empty()) return Fail("it is a CA's certificate, not a workload's");
  if (chain->size() > 1) return Fail("it holds {} leaves; keep one", chain->size());
  return std::move(chain->front());
}

}  // namespace

Result<Issued> MakeRoot(std::chrono::days lifetime, WallTime now) {
  const Result<tls::PrivateKey> key = tls::PrivateKey::Generate();
  if (!key) return std::unexpected(key.error());
  const tls::Certificate root = Draft(key->get(), now, now + lifetime);
  if (!root) return tls::FailOpenSsl("cannot make the root");
  // The digits tell the old root from the new one in logs and in `status`.
  const std::string name = "culvert root " + tls::SerialNumber(*root).substr(1, 8);
  if (X509_NAME_add_entry_by_NID(X509_get_subject_name(root.get()), NID_commonName, MBSTRING_ASC,
                                 AsBytes(name).data(), static_cast<int>(name.size()), -1, 0) != 1 ||
      !Sign(root.get(),
            {{NID_basic_constraints, "critical,CA:true"},
             {NID_key_usage, "critical,keyCertSign,cRLSign"},
             {NID_subject_key_identifier, "hash"}},
            root.get(), *key)) {
    return tls::FailOpenSsl("cannot sign the root");
  }
  return WithKey(
      {.name = tls::DisplayName(*root), .chain_pem = tls::ToPem(*root), .not_after = EndOf(*root)},
      *key);
}

Result<Issuer> Issuer::Load(const tls::PrivateKey& key, std::string_view certificates_pem,
                            WallTime now) {
  Result<std::vector<tls::Certificate>> chain = tls::ChainOfKey(key, certificates_pem);
  if (!chain) return std::unexpected(chain.error());
  X509& own = *chain->front();
  if (X509_check_ca(&own) == 0) return Fail("the certificate is not a CA's");
  if (now < StartOf(own)) {
    return Fail("the certificate is not valid until {}", TimeText(StartOf(own)));
  }
  if (now >= EndOf(own)) {
    return Fail("the certificate expired at {}; make a new root", TimeText(EndOf(own)));
  }
  // The rest of a root's file is a bundle of other roots.
  if (X509_self_signed(&own, 1) == 1) chain->resize(1);
  return Issuer(key, *std::move(chain), now);
}

Result<Issued> Issuer::Issue(const SpiffeId& identity, std::chrono::days lifetime) const {
  const Result<tls::PrivateKey> key = tls::PrivateKey::Generate();
  if (!key) return std::unexpected(key.error());
  Result<Issued> issued = Certify(key->get(), identity, lifetime);
  return issued ? WithKey(*std::move(issued), *key) : issued;
}

Result<Issued> Issuer::Renew(std::string_view chain_pem,
                             std::optional<std::string_view> former_issuers_pem,
                             std::optional<std::chrono::days> lifetime) const {
  const Result<tls::Certificate> leaf = OnlyLeafOf(chain_pem);
  if (!leaf) return std::unexpected(leaf.error());
  const Result<SpiffeId> identity = tls::IdentityOf(**leaf);
  if (!identity) return std::unexpected(identity.error());

  Result<std::vector<tls::Certificate>> issuers;
  if (former_issuers_pem) issuers = tls::CertificatesFromPem(*former_issuers_pem);
  if (!issuers) return FailWith("the former root", issuers.error());
  issuers->emplace_back(X509_dup(chain_.front().get()));
  // Without this, whoever can change the file would choose the identity that gets signed.
  const auto signer = std::ranges::find_if(*issuers, [&leaf](const tls::Certificate& each) {
    return each && X509_verify(leaf->get(), X509_get0_pubkey(each.get())) == 1;
  });
  ERR_clear_error();
  if (signer == issuers->end()) {
    return Fail(
        "another root, \"{}\", signed it; name that one with --root, or with --from to leave it",
        tls::NameText(X509_get_issuer_name(leaf->get())));
  }
  // A leaf that was shortened to end with its issuer does not tell what had been asked for.
  if (!lifetime && EndOf(**leaf) != EndOf(**signer)) {
    const auto before =
        floor<std::chrono::seconds>(EndOf(**leaf)) - floor<std::chrono::seconds>(StartOf(**leaf));
    lifetime =
        std::clamp(round<std::chrono::days>(before), std::chrono::days(1), kDefaultRootLifetime);
  }
  return Certify(X509_get0_pubkey(leaf->get()), *identity, lifetime.value_or(kDefaultLeafLifetime));
}

Result<Issued> Issuer::Certify(EVP_PKEY* key, const SpiffeId& identity,
                               std::chrono::days lifetime) const {
  X509* own = chain_.front().get();
  const tls::Certificate leaf = Draft(key, now_, std::min(now_ + lifetime, EndOf(*own)));
  // The SAN is critical because the subject is empty. An identity has no comma to escape.
  if (!leaf || !Sign(leaf.get(),
                     {{NID_basic_constraints, "critical,CA:false"},
                      {NID_key_usage, "critical,digitalSignature"},
                      {NID_ext_key_usage, "serverAuth,clientAuth"},
                      {NID_subject_alt_name, "critical,URI:" + identity.uri()},
                      {NID_subject_key_identifier, "hash"},
                      {NID_authority_key_identifier, "keyid,issuer"}},
                     own, key_)) {
    return tls::FailOpenSsl("cannot sign the certificate");
  }
  Issued issued{.name = identity.uri(),
                .chain_pem = tls::ToPem(*leaf),
                .not_after = EndOf(*leaf),
                .shortened = now_ + lifetime > EndOf(*own)};
  for (const tls::Certificate& each : chain_) {
    if (X509_self_signed(each.get(), 1) != 1) issued.chain_pem += tls::ToPem(*each);
  }
  ERR_clear_error();
  return issued;
}

}  // namespace culvert::identity
