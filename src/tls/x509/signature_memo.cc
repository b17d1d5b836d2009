#include "tls/x509/signature_memo.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <openssl/x509.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <optional>
#include <vector>

#include "tls/x509/certificate.h"

namespace culvert::tls {
namespace {

// Of every byte of a path, from its leaf to its trust anchor.
using Fingerprint = std::array<std::uint8_t, SHA256_DIGEST_LENGTH>;

// 66 KiB for each thread that has shaken hands. A path has one slot, and evicts what was there.
constexpr std::size_t kMemoSlots = 2048;

struct Memo {
  X509_STORE_CTX_verify_fn check_in_full = nullptr;  // OpenSSL's own step.
  std::vector<std::optional<Fingerprint>> slots{kMemoSlots};
};

Memo& ThreadMemo() {
  thread_local Memo memo;
  return memo;
}

std::optional<Fingerprint> FingerprintOfPath(const X509_STORE_CTX* store) {
  const auto* certificates = X509_STORE_CTX_get0_chain(store);
  Der joined;  // Each certificate begins with its length, so no two paths join alike.
  for (int i = 0; i < sk_X509_num(certificates); ++i) {
    // Nothing is verified yet, so not even that it can be encoded.
    const std::optional<Der> der = TryToDer(*sk_X509_value(certificates, i));
    if (!der) return std::nullopt;
    joined.insert(joined.end(), der->begin(), der->end());
  }
  Fingerprint fingerprint{};
  if (SHA256(joined.data(), joined.size(), fingerprint.data()) == nullptr) return std::nullopt;
  return fingerprint;
}

bool DatesHold(const X509_STORE_CTX* store) {
  std::time_t now = X509_VERIFY_PARAM_get_time(X509_STORE_CTX_get0_param(store));
  const auto* path = X509_STORE_CTX_get0_chain(store);
  for (int i = 0; i < sk_X509_num(path); ++i) {
    const X509* certificate = sk_X509_value(path, i);
    // Zero is an error.
    if (X509_cmp_time(X509_get0_notBefore(certificate), &now) >= 0 ||
        X509_cmp_time(X509_get0_notAfter(certificate), &now) <= 0) {
      return false;
    }
  }
  return true;
}

// Every refusal is OpenSSL's own, with its reason.
int CheckSignaturesAndDates(X509_STORE_CTX* store) {
  Memo& memo = ThreadMemo();
  const std::optional<Fingerprint> path = FingerprintOfPath(store);
  if (!path) return memo.check_in_full(store);
  std::optional<Fingerprint>& slot =
      memo.slots[((std::size_t{(*path)[0]} << 8U) | (*path)[1]) % kMemoSlots];
  if (slot == path && DatesHold(store)) return 1;
  const int passed = memo.check_in_full(store);
  if (passed == 1) slot = path;
  return passed;
}

}  // namespace

void UseSignatureMemo(X509_STORE_CTX* store) {
  ThreadMemo().check_in_full = X509_STORE_CTX_get_verify(store);
  X509_STORE_CTX_set_verify(store, CheckSignaturesAndDates);
}

void ClearSignatureMemo() { ThreadMemo().slots.assign(kMemoSlots, std::nullopt); }

}  // namespace culvert::tls
