#include "tests/support/test_pki.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <atomic>
#include <utility>

#include "base/check.h"
#include "tls/x509/certificate.h"
#include "tls/x509/openssl.h"

namespace culvert::test {
namespace {

using tls::Certificate;
using tls::Owned;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using Extension = Owned<X509_EXTENSION, X509_EXTENSION_free>;
using Time = Owned<ASN1_TIME, ASN1_TIME_free>;

template <typename T>
T Must(Result<T> result) {
  CULVERT_CHECK(result.has_value());
  return *std::move(result);
}

Key MakeKey(const CertificateSpec& spec) {
  Key key(spec.rsa ? EVP_RSA_gen(2048) : EVP_EC_gen("P-256"));
  CULVERT_CHECK(key != nullptr);
  return key;
}

Time MakeTime(WallTime time) {
  return Time(ASN1_TIME_set(nullptr, std::chrono::system_clock::to_time_t(time)));
}

Extension MakeExtension(X509* issuer, X509* subject, int nid, const std::string& value) {
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, subject, nullptr, nullptr, 0);
  Extension extension(X509V3_EXT_conf_nid(nullptr, &context, nid, value.c_str()));
  CULVERT_CHECK(extension != nullptr);
  return extension;
}

// `name` is empty for a leaf, as in Istio.
Certificate MakeUnsigned(std::string_view name, EVP_PKEY* key, const CertificateSpec& spec) {
  static std::atomic<std::int64_t> next_serial_number = 1000;
  Certificate certificate(X509_new());
  X509* x = certificate.get();
  X509_set_version(x, X509_VERSION_3);
  ASN1_INTEGER_set_int64(X509_get_serialNumber(x),
                         spec.serial_number != 0 ? spec.serial_number : next_serial_number++);
  X509_set1_notBefore(x, MakeTime(spec.not_before).get());
  X509_set1_notAfter(x, MakeTime(spec.not_after).get());
  CULVERT_CHECK(X509_set_pubkey(x, key) == 1);
  if (!name.empty()) {
    X509_NAME_add_entry_by_NID(X509_get_subject_name(x), NID_organizationName, MBSTRING_UTF8,
                               AsBytes(name).data(), static_cast<int>(name.size()), -1, 0);
  }
  return certificate;
}

void Sign(X509* subject, const CertificateSpec& spec, X509* issuer, EVP_PKEY* issuer_key) {
  const auto add = [&](int nid, const std::string& value) {
    X509_add_ext(subject, MakeExtension(issuer, subject, nid, value).get(), -1);
  };
  const bool is_leaf = X509_NAME_entry_count(X509_get_subject_name(subject)) == 0;
  X509_set_issuer_name(subject, X509_get_subject_name(issuer));
  add(NID_basic_constraints, is_leaf && !spec.ca ? "critical,CA:FALSE" : "critical,CA:TRUE");
  const std::string usage = is_leaf ? spec.key_usage : "keyCertSign,cRLSign";
  if (!usage.empty()) add(NID_key_usage, "critical," + usage);
  if (!spec.key_id.empty()) {
    add(NID_subject_key_identifier, spec.key_id);
    if (subject != issuer && X509_get0_subject_key_id(issuer) != nullptr) {
      add(NID_authority_key_identifier, "keyid:always");
    }
  }
  for (const auto& [name, value] : spec.extensions) add(OBJ_sn2nid(name.c_str()), value);
  if (is_leaf && !spec.extended_key_usage.empty()) add(NID_ext_key_usage, spec.extended_key_usage);
  std::string sans = "critical";
  for (const std::string& san : spec.sans) sans += "," + san;
  if (!spec.sans.empty()) add(NID_subject_alt_name, sans);
  CULVERT_CHECK(X509_sign(subject, issuer_key, EVP_sha256()) > 0);
}

}  // namespace

struct Authority::Signer {
  Signer(std::string_view own_name, const CertificateSpec& spec, const Signer* parent)
      : Signer(std::string(own_name), MakeKey(spec), spec, parent) {}

  Signer(std::string own_name, std::shared_ptr<EVP_PKEY> own_key, const CertificateSpec& spec,
         const Signer* parent)
      : name(std::move(own_name)),
        key(std::move(own_key)),
        certificate(MakeUnsigned(name, key.get(), spec)) {
    const Signer& issuer = parent == nullptr ? *this : *parent;
    Sign(certificate.get(), spec, issuer.certificate.get(), issuer.key.get());
  }

  [[nodiscard]] std::string IssueLeaf(EVP_PKEY* leaf_key, const CertificateSpec& spec) const {
    const Certificate leaf = MakeUnsigned("", leaf_key, spec);
    Sign(leaf.get(), spec, certificate.get(), key.get());
    return tls::ToPem(*leaf);
  }

  std::string name;
  std::shared_ptr<EVP_PKEY> key;
  Certificate certificate;
};

SpiffeId Id(std::string_view service_account, std::string_view trust_domain) {
  std::optional<SpiffeId> id = SpiffeId::Make(trust_domain, "default", service_account);
  CULVERT_CHECK(id.has_value());
  return *std::move(id);
}

CertificateSpec SpecFor(const SpiffeId& identity) { return {.sans = {"URI:" + identity.uri()}}; }

Authority Authority::Root(std::string_view name, const CertificateSpec& spec) {
  Authority root;
  root.signer_ = std::make_shared<Signer>(name, spec, nullptr);
  root.root_pem_ = tls::ToPem(*root.signer_->certificate);
  return root;
}

Authority Authority::Intermediate(std::string_view name, const CertificateSpec& spec) const {
  Authority child;
  child.signer_ = std::make_shared<Signer>(name, spec, signer_.get());
  child.root_pem_ = root_pem_;
  child.intermediates_pem_ = tls::ToPem(*child.signer_->certificate) + intermediates_pem_;
  return child;
}

Authority Authority::Certify(const Authority& other, const CertificateSpec& spec) const {
  const bool is_root = other.signer_ == signer_;
  Authority twin;
  twin.signer_ = std::make_shared<Signer>(other.signer_->name, other.signer_->key, spec,
                                          is_root ? nullptr : signer_.get());
  twin.root_pem_ = is_root ? twin.pem() : root_pem_;
  if (!is_root) twin.intermediates_pem_ = twin.pem() + intermediates_pem_;
  return twin;
}

std::string Authority::pem() const { return tls::ToPem(*signer_->certificate); }

Leaf Authority::Issue(const CertificateSpec& spec) const {
  const Key key = MakeKey(spec);
  const tls::OwnedBio pem = tls::WritingBio();
  CULVERT_CHECK(
      PEM_write_bio_PrivateKey(pem.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) == 1);
  return {.key_pem = tls::BioText(pem.get()),
          .chain_pem = signer_->IssueLeaf(key.get(), spec) + intermediates_pem_};
}

std::string Authority::SignCsr(std::string_view csr_pem, const CertificateSpec& spec) const {
  const Owned<X509_REQ, X509_REQ_free> request(
      PEM_read_bio_X509_REQ(tls::ReadingBio(csr_pem).get(), nullptr, nullptr, nullptr));
  CULVERT_CHECK(request != nullptr);
  EVP_PKEY* key = X509_REQ_get0_pubkey(request.get());
  CULVERT_CHECK(X509_REQ_verify(request.get(), key) == 1);
  return signer_->IssueLeaf(key, spec);
}

std::string Authority::Revoke(const std::vector<std::string>& certificates_pem) const {
  const Owned<X509_CRL, X509_CRL_free> list(X509_CRL_new());
  X509* issuer = signer_->certificate.get();
  const Time long_ago = MakeTime(CertificateSpec().not_before);
  X509_CRL_set_version(list.get(), X509_CRL_VERSION_2);
  X509_CRL_set_issuer_name(list.get(), X509_get_subject_name(issuer));
  X509_CRL_set1_lastUpdate(list.get(), long_ago.get());
  X509_CRL_set1_nextUpdate(list.get(), long_ago.get());
  X509_CRL_add_ext(
      list.get(),
      MakeExtension(issuer, nullptr, NID_authority_key_identifier, "keyid:always").get(), -1);
  for (const std::string& pem : certificates_pem) {
    X509_REVOKED* entry = X509_REVOKED_new();
    X509_REVOKED_set_serialNumber(
        entry, X509_get_serialNumber(Must(tls::CertificatesFromPem(pem)).front().get()));
    X509_REVOKED_set_revocationDate(entry, long_ago.get());
    X509_CRL_add0_revoked(list.get(), entry);
  }
  const tls::OwnedBio pem = tls::WritingBio();
  CULVERT_CHECK(X509_CRL_sign(list.get(), signer_->key.get(), EVP_sha256()) > 0);
  CULVERT_CHECK(PEM_write_bio_X509_CRL(pem.get(), list.get()) == 1);
  return tls::BioText(pem.get());
}

std::shared_ptr<const tls::Credentials> Authority::MakeCredentials(
    const CertificateSpec& spec, const tls::Policy& policy, std::string_view roots_pem) const {
  const Leaf leaf = Issue(spec);
  return Must(tls::Credentials::Make(Must(tls::PrivateKey::FromPem(leaf.key_pem)), leaf.chain_pem,
                                     roots_pem.empty() ? root_pem_ : roots_pem, policy));
}

std::shared_ptr<const tls::Credentials> Authority::MakeCredentials(
    const SpiffeId& identity, const tls::Policy& policy) const {
  return MakeCredentials(SpecFor(identity), policy);
}

}  // namespace culvert::test
