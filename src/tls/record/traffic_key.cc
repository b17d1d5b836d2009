#include "tls/record/traffic_key.h"

#include <openssl/core_names.h>
#include <openssl/kdf.h>
#include <openssl/params.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "base/check.h"
#include "tls/record/record.h"

namespace culvert::tls {
namespace {

constexpr std::size_t kMaxKeyBytes = 32;

struct Algorithms {
  const char* cipher;
  const char* digest;
  std::size_t key_bytes;
  std::size_t secret_bytes;
};

Algorithms AlgorithmsOf(Suite suite) {
  if (suite == Suite::kAes128GcmSha256) return {"AES-128-GCM", "SHA256", 16, 32};
  return {"AES-256-GCM", "SHA384", kMaxKeyBytes, kMaxSecretBytes};
}

OSSL_PARAM OctetParameter(const char* name, MutableBytes value) {
  return {name, OSSL_PARAM_OCTET_STRING, value.data(), value.size(), OSSL_PARAM_UNMODIFIED};
}

// Computes HKDF-Expand-Label with an empty context. OpenSSL wants its inputs mutable, hence the
// copies.
bool ExpandLabel(KeyState state, std::string label, MutableBytes output) {
  const Algorithms algorithms = AlgorithmsOf(state.suite);
  std::string digest = algorithms.digest;
  std::string prefix = "tls13 ";
  int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
  const std::array parameters{
      OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
      OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, digest.data(), 0),
      OctetParameter(OSSL_KDF_PARAM_KEY,
                     MutableBytes(state.secret.bytes).first(algorithms.secret_bytes)),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_PREFIX, prefix.data(), prefix.size()),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_LABEL, label.data(), label.size()),
      OSSL_PARAM_construct_end()};
  const Owned<EVP_KDF, EVP_KDF_free> kdf(EVP_KDF_fetch(nullptr, OSSL_KDF_NAME_TLS1_3_KDF, nullptr));
  const Owned<EVP_KDF_CTX, EVP_KDF_CTX_free> context(EVP_KDF_CTX_new(kdf.get()));
  return context != nullptr &&
         EVP_KDF_derive(context.get(), output.data(), output.size(), parameters.data()) == 1;
}

// Passing the tag as a parameter is a tenth of a small record cheaper than EVP_CIPHER_CTX_ctrl.
std::array<OSSL_PARAM, 2> TagOf(MutableBytes record) {
  return {OctetParameter(OSSL_CIPHER_PARAM_AEAD_TAG, record.last(kTagBytes)), OSSL_PARAM{}};
}

}  // namespace

std::size_t SecretBytes(Suite suite) { return AlgorithmsOf(suite).secret_bytes; }

TrafficKey::TrafficKey(KeyState state, Use use)
    : state_(std::move(state)), use_(use), cipher_(EVP_CIPHER_CTX_new()) {}

Result<TrafficKey> TrafficKey::Make(const KeyState& state, Use use) {
  TrafficKey key(state, use);
  if (const Result<> installed = key.Install(); !installed) {
    return std::unexpected(installed.error());
  }
  return key;
}

Result<TrafficKey> TrafficKey::Import(std::uint16_t cipher_suite,
                                      const SessionState::Direction& direction, Use use) {
  // The limit is centuries of records away from both zero and the wrap that would repeat a nonce.
  constexpr std::uint64_t kMaxSequence = std::uint64_t{1} << 63U;
  const Suite suite{cipher_suite};
  if (suite != Suite::kAes128GcmSha256 && suite != Suite::kAes256GcmSha384) {
    return Fail("cipher suite {:#06x} is not supported", cipher_suite);
  }
  const auto is_zero = [](std::uint8_t byte) { return byte == 0; };
  const Bytes secret = direction.secret.bytes;
  if (std::ranges::all_of(secret, is_zero)) return Fail("a traffic secret is missing");
  if (!std::ranges::all_of(secret.subspan(SecretBytes(suite)), is_zero)) {
    return Fail("a traffic secret is too long for its cipher suite");
  }
  if (direction.sequence > kMaxSequence) return Fail("a sequence number is out of range");
  return Make({.suite = suite, .secret = direction.secret, .sequence = direction.sequence}, use);
}

Result<> TrafficKey::Install() {
  const Algorithms algorithms = AlgorithmsOf(state_.suite);
  const Owned<EVP_CIPHER, EVP_CIPHER_free> algorithm(
      EVP_CIPHER_fetch(nullptr, algorithms.cipher, nullptr));
  Secret<kMaxKeyBytes> key;
  if (cipher_ == nullptr || algorithm == nullptr ||
      !ExpandLabel(state_, "key", MutableBytes(key.bytes).first(algorithms.key_bytes)) ||
      !ExpandLabel(state_, "iv", iv_.bytes) ||
      EVP_CipherInit_ex2(cipher_.get(), algorithm.get(), key.bytes.data(), nullptr,
                         use_ == Use::kEncrypt ? 1 : 0, nullptr) != 1) {
    return FailOpenSsl("cannot derive the TLS traffic key");
  }
  return {};
}

Result<> TrafficKey::Update() {
  const MutableBytes next = MutableBytes(state_.secret.bytes).first(SecretBytes(state_.suite));
  if (!ExpandLabel(state_, "traffic upd", next)) {
    return FailOpenSsl("cannot derive the next TLS traffic secret");
  }
  state_.sequence = 0;
  return Install();
}

// Uses up a sequence number whatever happens next, so that no nonce is ever reused.
bool TrafficKey::Begin(Bytes header) {
  std::array nonce = iv_.bytes;
  std::uint64_t sequence = state_.sequence++;
  for (std::size_t i = kNonceBytes; sequence != 0; sequence >>= 8U) {
    nonce.at(--i) ^= static_cast<std::uint8_t>(sequence);
  }
  constexpr int kSameDirection = -1;
  return EVP_CipherInit_ex2(cipher_.get(), nullptr, nullptr, nonce.data(), kSameDirection,
                            nullptr) == 1 &&
         Transform(header, nullptr);
}

// With no output, the input is only authenticated.
bool TrafficKey::Transform(Bytes input, std::uint8_t* output) {
  int written = 0;
  return input.empty() || EVP_CipherUpdate(cipher_.get(), output, &written, input.data(),
                                           static_cast<int>(input.size())) == 1;
}

bool TrafficKey::Encrypt(MutableBytes record, std::initializer_list<Bytes> pieces) {
  if (!Begin(record.first(kHeaderBytes))) return false;
  MutableBytes rest = record.subspan(kHeaderBytes);
  for (const Bytes piece : pieces) {
    CULVERT_CHECK(piece.size() + kTagBytes <= rest.size());
    if (!Transform(piece, rest.data())) return false;
    rest = rest.subspan(piece.size());
  }
  CULVERT_CHECK(rest.size() == kTagBytes);
  int written = 0;
  return EVP_EncryptFinal_ex(cipher_.get(), rest.data(), &written) == 1 &&
         EVP_CIPHER_CTX_get_params(cipher_.get(), TagOf(record).data()) == 1;
}

bool TrafficKey::Decrypt(MutableBytes record) {
  CULVERT_CHECK(record.size() >= kHeaderBytes + kTagBytes);
  const MutableBytes body = record.first(record.size() - kTagBytes).subspan(kHeaderBytes);
  int written = 0;
  return Begin(record.first(kHeaderBytes)) && Transform(body, body.data()) &&
         EVP_CIPHER_CTX_set_params(cipher_.get(), TagOf(record).data()) == 1 &&
         EVP_DecryptFinal_ex(cipher_.get(), body.data(), &written) == 1;
}

}  // namespace culvert::tls
