#include "tls/x509/revocation.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/cursor.h"
#include "base/text.h"
#include "tls/x509/certificate.h"

namespace culvert::tls {

struct RevocationList::SignedList {
  // A CA that is replaced keeps its name, so the keys decide where both sides give theirs.
  [[nodiscard]] bool IsFrom(const X509_NAME* name, const ASN1_OCTET_STRING* key_id) const {
    if (X509_NAME_cmp(X509_CRL_get_issuer(list.get()), name) != 0) return false;
    return key == nullptr || key->keyid == nullptr || key_id == nullptr ||
           ASN1_OCTET_STRING_cmp(key->keyid, key_id) == 0;
  }

  Owned<X509_CRL, X509_CRL_free> list;               // Its decoded entries have been freed.
  Owned<AUTHORITY_KEYID, AUTHORITY_KEYID_free> key;  // Null if the list does not say.
};

namespace {

// The cache holds far more CAs than a mesh has at one time.
constexpr std::size_t kMaxVerdicts = 256;

Der SerialKey(const ASN1_INTEGER* serial) {
  Der der(static_cast<std::size_t>(std::max(i2d_ASN1_INTEGER(serial, nullptr), 0)));
  unsigned char* next = der.data();
  if (!der.empty()) i2d_ASN1_INTEGER(serial, &next);
  return der;
}

// Steps over one DER header, and returns the size of the contents.
std::optional<std::size_t> TakeDerHeader(Cursor& cursor) {
  const Bytes rest = cursor.rest();
  const unsigned char* next = rest.data();
  long size = 0;  // NOLINT(google-runtime-int): OpenSSL's type.
  int tag = 0;
  int tag_class = 0;
  constexpr unsigned kMalformedOrIndefinite = 0x81;
  const int flags = ASN1_get_object(&next, &size, &tag, &tag_class, std::ssize(rest));
  if ((static_cast<unsigned>(flags) & kMalformedOrIndefinite) != 0) return std::nullopt;
  if (!cursor.Take(static_cast<std::size_t>(next - rest.data()))) return std::nullopt;
  return static_cast<std::size_t>(size);
}

// Finds the serial number without decoding the certificate, which takes tens of microseconds. A new
// list is checked against every open tunnel, on its worker.
std::optional<Der> PeekSerial(Bytes certificate) {
  constexpr std::uint8_t kVersionTag = 0xa0;
  Cursor cursor(certificate);
  if (!TakeDerHeader(cursor)) return std::nullopt;  // Certificate
  if (!TakeDerHeader(cursor)) return std::nullopt;  // TBSCertificate
  if (Cursor(cursor).TakeU8() == kVersionTag) {
    const std::optional<std::size_t> size = TakeDerHeader(cursor);
    if (!size || !cursor.Take(*size)) return std::nullopt;
  }
  const unsigned char* next = cursor.rest().data();
  const Owned<ASN1_INTEGER, ASN1_INTEGER_free> serial(
      d2i_ASN1_INTEGER(nullptr, &next, std::ssize(cursor.rest())));
  if (serial == nullptr) return std::nullopt;
  return SerialKey(serial.get());
}

}  // namespace

Result<std::shared_ptr<const RevocationList>> RevocationList::Parse(std::string_view pem_or_der) {
  constexpr char kDerSequenceTag = 0x30;
  Result<std::vector<Der>> lists;
  if (pem_or_der.starts_with(kDerSequenceTag)) {
    lists->emplace_back(pem_or_der.begin(), pem_or_der.end());
  } else if (pem_or_der.contains("-----BEGIN")) {
    lists = PemBlocks(pem_or_der, PEM_STRING_X509_CRL);
    if (!lists) return std::unexpected(lists.error());
    if (lists->empty()) return Fail("no PEM block is a revocation list");
  } else if (!Trim(pem_or_der).empty()) {
    return Fail("the revocation list is neither PEM nor DER");
  }
  std::shared_ptr<RevocationList> result(new RevocationList());
  for (std::size_t i = 0; i < lists->size(); ++i) {
    const Result<> added = result->Add((*lists)[i]);
    if (!added) return FailWith(fmt::format("revocation list {}", i + 1), added.error());
  }
  return result;
}

Result<> RevocationList::Add(const Der& der) {
  const unsigned char* next = der.data();
  Owned<X509_CRL, X509_CRL_free> list(d2i_X509_CRL(nullptr, &next, std::ssize(der)));
  if (list == nullptr) return FailOpenSsl("malformed");
  if (next != std::to_address(der.end())) return Fail("other bytes follow it");
  if (X509_CRL_get_ext_by_NID(list.get(), NID_delta_crl, -1) >= 0) {
    return Fail("delta lists are not supported");
  }
  const auto kept = std::make_shared<SignedList>();
  lists_.push_back(kept);
  kept->key.reset(static_cast<AUTHORITY_KEYID*>(
      X509_CRL_get_ext_d2i(list.get(), NID_authority_key_identifier, nullptr, nullptr)));
  auto* entries = X509_CRL_get_REVOKED(list.get());
  for (int i = 0; i < sk_X509_REVOKED_num(entries); ++i) {
    const X509_REVOKED* entry = sk_X509_REVOKED_value(entries, i);
    if (X509_REVOKED_get_ext_by_NID(entry, NID_certificate_issuer, -1) >= 0) {
      return Fail("indirect lists are not supported");
    }
    revoked_.emplace(SerialKey(X509_REVOKED_get0_serialNumber(entry)), kept.get());
  }
  // OpenSSL checks a signature against the bytes that it read, which take far less memory.
  while (X509_REVOKED* entry = sk_X509_REVOKED_pop(entries)) X509_REVOKED_free(entry);
  kept->list = std::move(list);
  return {};
}

Result<> RevocationList::Check(std::span<const Der> chain) const {
  if (revoked_.empty()) return {};
  for (std::size_t i = 0; i < chain.size(); ++i) {
    const Der* issuer = i + 1 < chain.size() ? &chain[i + 1] : nullptr;
    const bool may_be_root = i > 0 && issuer == nullptr;
    if (Result<> checked = CheckOne(chain[i], issuer, may_be_root); !checked) return checked;
  }
  return {};
}

Result<> RevocationList::CheckOne(const Der& der, const Der* issuer, bool may_be_root) const {
  if (const std::optional<Der> serial = PeekSerial(der); serial && !revoked_.contains(*serial)) {
    return {};
  }
  const Certificate certificate = CertificateFromDer(der);
  if (certificate == nullptr) return Fail("the peer's certificate cannot be read");
  if (may_be_root && X509_self_signed(certificate.get(), 0) == 1) return {};
  const auto [first, last] =
      revoked_.equal_range(SerialKey(X509_get0_serialNumber(certificate.get())));
  // A CA that was issued again may call its key by another identifier than the certificate does.
  const Certificate ca = issuer != nullptr ? CertificateFromDer(*issuer) : nullptr;
  const ASN1_OCTET_STRING* ca_key = ca ? X509_get0_subject_key_id(ca.get()) : nullptr;
  const X509_NAME* name = X509_get_issuer_name(certificate.get());
  for (auto entry = first; entry != last; ++entry) {
    if (!entry->second->IsFrom(name, X509_get0_authority_key_id(certificate.get())) &&
        (ca_key == nullptr || !entry->second->IsFrom(name, ca_key))) {
      continue;
    }
    return Fail("the peer's certificate \"{}\", serial number {}, is revoked",
                DisplayName(*certificate), SerialNumber(*certificate));
  }
  return {};
}

Result<> RevocationList::CheckSignatures(std::span<const Der> path) const {
  if (lists_.empty() || path.empty()) return {};
  const std::scoped_lock lock(verdicts_mutex_);
  for (const Der& authority : path.subspan(1)) {
    auto verdict = verdicts_.find(authority);
    if (verdict == verdicts_.end()) {
      if (verdicts_.size() == kMaxVerdicts) verdicts_.clear();
      verdict = verdicts_.emplace(authority, CheckSignedBy(authority)).first;
    }
    if (!verdict->second) return verdict->second;
  }
  return {};
}

// One good list is enough: others that give no key identifier may come from another CA of the same
// name.
Result<> RevocationList::CheckSignedBy(const Der& authority) const {
  const Certificate ca = CertificateFromDer(authority);
  if (ca == nullptr) return Fail("the certificate of the peer's CA cannot be read");
  bool named = false;
  for (const std::shared_ptr<const SignedList>& candidate : lists_) {
    if (!candidate->IsFrom(X509_get_subject_name(ca.get()), X509_get0_subject_key_id(ca.get()))) {
      continue;
    }
    if (X509_CRL_verify(candidate->list.get(), X509_get0_pubkey(ca.get())) == 1) return {};
    ERR_clear_error();
    named = true;
  }
  if (!named) return {};
  return Fail("the revocation list for the peer's CA \"{}\" does not bear that CA's signature",
              NameText(X509_get_subject_name(ca.get())));
}

}  // namespace culvert::tls
