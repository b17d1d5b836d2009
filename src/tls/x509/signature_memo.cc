#include "tls/x509/signature_memo.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <openssl/x509.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <optional>
#include <vector>

#include "tls/x509/certificate.h"

namespace culvert::tls {
namespace {

// A fingerprint covers every byte of a path, from its leaf to its trust anchor.
using Fingerprint = std::array<std::uint8_t, SHA256_DIGEST_LENGTH>;

// The slots take 66 KiB on each thread that verifies peers. A path has one slot, and evicts what
// was there.
constexpr std::size_t kMemoSlots = 2048;

struct Memo {
  X509_STORE_CTX_verify_fn check_in_full = nullptr;  // OpenSSL's own verification step.
  std::vector<std::optional<Fingerprint>> slots{kMemoSlots};
};

Memo& ThreadMemo() {
  thread_local Memo memo;
  return memo;
}

std::optional<Fingerprint> FingerprintOfPath(const X509_STORE_CTX* store) {
  const auto* certificates = X509_STORE_CTX_get0_chain(store);
  Der joined;  // DER is length-prefixed, so different paths never join to the same bytes.
  for (int i = 0; i < sk_X509_num(certificates); ++i) {
    // The certificate is not verified yet, so it may not be encodable.
    const std::optional<Der> der = TryToDer(*sk_X509_value(certificates, i));
    if (!der) return std::nullopt;
    joined.insert(joined.end(), der->begin(), der->end());
  }
  Fingerprint fingerprint{};
  if (SHA256(joined.data(), joined.size(), fingerprint.data()) == nullptr) return std::nullopt;
  return fingerprint;
}

bool DatesAreValid(const X509_STORE_CTX* store) {
  const std::time_t now = X509_VERIFY_PARAM_get_time(X509_STORE_CTX_get0_param(store));
  return std::ranges::all_of(Elements(X509_STORE_CTX_get0_chain(store)), [now](const X509* each) {
    return CheckValidityPeriod(*each, now) == X509_V_OK;
  });
}

// The memo can only accept. Every rejection comes from OpenSSL, with its reason.
int CheckSignaturesAndDates(X509_STORE_CTX* store) {
  Memo& memo = ThreadMemo();
  const std::optional<Fingerprint> path = FingerprintOfPath(store);
  if (!path) return memo.check_in_full(store);
  std::optional<Fingerprint>& slot =
      memo.slots[((std::size_t{(*path)[0]} << 8U) | (*path)[1]) % kMemoSlots];
  if (slot == path && DatesAreValid(store)) return 1;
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
