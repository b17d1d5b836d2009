#include "tls/x509/certificate.h"

#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <utility>

#include "base/check.h"
#include "tls/x509/pem.h"

namespace culvert::tls {
namespace {

// A peer chooses its names, and they end up in our log.
constexpr std::size_t kMaxNameBytes = 256;

void FreeOpenSslMemory(void* memory) { OPENSSL_free(memory); }

template <typename T>
using OpenSslMemory = Owned<T, FreeOpenSslMemory>;

}  // namespace

void FreeCertificateStack(STACK_OF(X509) * stack) { sk_X509_pop_free(stack, X509_free); }

CertificateStack StackOf(std::span<X509* const> certificates) {
  CertificateStack stack(sk_X509_new_null());
  for (X509* certificate : certificates) {
    CULVERT_CHECK(X509_add_cert(stack.get(), certificate, X509_ADD_FLAG_UP_REF) == 1);
  }
  return stack;
}

std::vector<X509*> Elements(const STACK_OF(X509) * stack) {
  std::vector<X509*> certificates(static_cast<std::size_t>(std::max(sk_X509_num(stack), 0)));
  for (int i = 0; X509 * &certificate : certificates) certificate = sk_X509_value(stack, i++);
  return certificates;
}

bool Includes(std::span<X509* const> certificates, const X509* wanted) {
  return std::ranges::any_of(certificates,
                             [wanted](const X509* each) { return X509_cmp(each, wanted) == 0; });
}

Result<std::vector<Der>> PemBlocks(std::string_view pem, std::string_view label) {
  const TidyPem tidy(pem);
  const OwnedBio bio = ReadingBio(tidy.text());
  if (bio == nullptr) return Fail("{} bytes of PEM are too many", pem.size());
  ERR_clear_error();
  std::vector<Der> blocks;
  char* name = nullptr;
  char* header = nullptr;
  unsigned char* body = nullptr;
  long size = 0;  // NOLINT(google-runtime-int): OpenSSL's type.
  while (PEM_read_bio(bio.get(), &name, &header, &body, &size) == 1) {
    const Bytes bytes(body, static_cast<std::size_t>(size));
    if (label == name) blocks.emplace_back(bytes.begin(), bytes.end());
    OPENSSL_free(name);
    OPENSSL_free(header);
    OPENSSL_clear_free(body, bytes.size());  // A skipped block may be a private key.
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return FailOpenSsl("malformed PEM");
  }
  ERR_clear_error();
  return blocks;
}

Certificate CertificateFromDer(Bytes der) {
  if (der.empty()) return nullptr;
  const unsigned char* next = der.data();
  Certificate certificate(d2i_X509(nullptr, &next, std::ssize(der)));
  ERR_clear_error();
  return next == std::to_address(der.end()) ? std::move(certificate) : nullptr;
}

Result<std::vector<Certificate>> CertificatesFromPem(std::string_view pem) {
  const Result<std::vector<Der>> blocks = PemBlocks(pem, PEM_STRING_X509);
  if (!blocks) return std::unexpected(blocks.error());
  if (blocks->empty()) return Fail("no PEM certificate found{}", EncodingHint(pem));
  std::vector<Certificate> certificates;
  for (const Der& der : *blocks) {
    certificates.push_back(CertificateFromDer(der));
    if (!certificates.back()) return Fail("certificate {} is malformed", certificates.size());
  }
  return certificates;
}

std::optional<Der> TryToDer(const X509& certificate) {
  unsigned char* encoded = nullptr;
  const int size = i2d_X509(&certificate, &encoded);
  if (size <= 0) return std::nullopt;
  const OpenSslMemory<unsigned char> owner(encoded);
  const Bytes bytes(encoded, static_cast<std::size_t>(size));
  return Der(bytes.begin(), bytes.end());
}

Der ToDer(const X509& certificate) {
  std::optional<Der> der = TryToDer(certificate);
  CULVERT_CHECK(der.has_value());
  return *std::move(der);
}

std::vector<Der> PathOf(const X509_STORE_CTX& store) {
  const auto* certificates = X509_STORE_CTX_get0_chain(&store);
  std::vector<Der> path(static_cast<std::size_t>(std::max(sk_X509_num(certificates), 0)));
  for (int i = 0; Der & der : path) der = ToDer(*sk_X509_value(certificates, i++));
  return path;
}

std::string ToPem(const X509& certificate) {
  const OwnedBio bio = WritingBio();
  CULVERT_CHECK(PEM_write_bio_X509(bio.get(), &certificate) == 1);
  return BioText(bio.get());
}

std::vector<std::string> UriSans(const X509& certificate) {
  const Owned<GENERAL_NAMES, GENERAL_NAMES_free> names(static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(&certificate, NID_subject_alt_name, nullptr, nullptr)));
  std::vector<std::string> uris;
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    int type = 0;
    const void* value = GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names.get(), i), &type);
    if (type != GEN_URI) continue;
    // The name is copied by length, so that a NUL cannot truncate it to another identity.
    const auto* uri = static_cast<const ASN1_STRING*>(value);
    uris.emplace_back(
        AsText({ASN1_STRING_get0_data(uri), static_cast<std::size_t>(ASN1_STRING_length(uri))}));
  }
  return uris;
}

Result<SpiffeId> IdentityOf(const X509& leaf) {
  const std::vector<std::string> uris = UriSans(leaf);
  if (uris.size() > 1) return Fail("the certificate has more than one URI SAN");
  std::optional<SpiffeId> id = uris.empty() ? std::nullopt : SpiffeId::Parse(uris.front());
  if (!id) return Fail("the certificate has no SPIFFE identity among its URI SANs");
  return *std::move(id);
}

std::string SerialNumber(const X509& certificate) {
  const Owned<BIGNUM, BN_free> number(
      ASN1_INTEGER_to_BN(X509_get0_serialNumber(&certificate), nullptr));
  const OpenSslMemory<char> text(number ? BN_bn2dec(number.get()) : nullptr);
  return text ? text.get() : "";
}

std::string Fingerprint(const X509& certificate) {
  std::array<std::uint8_t, SHA256_DIGEST_LENGTH> digest{};
  if (X509_digest(&certificate, EVP_sha256(), digest.data(), nullptr) != 1) return "";
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string NameText(const X509_NAME* name) {
  const OwnedBio bio = WritingBio();
  X509_NAME_print_ex(bio.get(), name, 0, XN_FLAG_RFC2253);
  return BioText(bio.get()).substr(0, kMaxNameBytes);
}

std::string DisplayName(const X509& certificate) {
  const std::vector<std::string> uris = UriSans(certificate);
  if (uris.empty()) return NameText(X509_get_subject_name(&certificate));
  return uris.front().substr(0, kMaxNameBytes);
}

// X509_cmp_time() returns zero for a malformed date, which must fail both tests.
int CheckValidityPeriod(const X509& certificate, std::time_t now) {
  if (X509_cmp_time(X509_get0_notBefore(&certificate), &now) >= 0) {
    return X509_V_ERR_CERT_NOT_YET_VALID;
  }
  const bool expired = X509_cmp_time(X509_get0_notAfter(&certificate), &now) <= 0;
  return expired ? X509_V_ERR_CERT_HAS_EXPIRED : X509_V_OK;
}

Result<WallTime> ToWallTime(const ASN1_TIME* time) {
  std::tm fields{};
  if (ASN1_TIME_to_tm(time, &fields) != 1) return FailOpenSsl("malformed date");
  constexpr auto kLimit = std::chrono::floor<std::chrono::seconds>(WallTime::duration::max());
  return WallTime(std::clamp(std::chrono::seconds(timegm(&fields)), -kLimit, kLimit));
}

}  // namespace culvert::tls
