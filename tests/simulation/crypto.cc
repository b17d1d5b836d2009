#include "tests/simulation/crypto.h"

#include <gtest/gtest.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "base/random.h"

namespace culvert::simulation {
namespace {

using KeyPrefix = std::array<unsigned char, 16>;
using Nonce = std::array<unsigned char, 12>;

struct CryptoState {
  static CryptoState& Get() {
    static CryptoState state;
    return state;
  }

  Random random{0};
  std::map<const EVP_CIPHER_CTX*, KeyPrefix> keys;
  std::set<std::pair<KeyPrefix, Nonce>> used;
};

int SeededBytes(unsigned char* out, int size) {
  Random& random = CryptoState::Get().random;
  std::generate_n(out, size, [&random] { return static_cast<unsigned char>(random()); });
  return 1;
}

void NoteCipherInit(const EVP_CIPHER_CTX* context, const unsigned char* key,
                    const unsigned char* iv) {
  CryptoState& state = CryptoState::Get();
  if (key != nullptr) std::copy_n(key, sizeof(KeyPrefix), state.keys[context].begin());
  if (iv == nullptr || EVP_CIPHER_CTX_is_encrypting(context) == 0) return;
  Nonce nonce{};
  std::copy_n(iv, nonce.size(), nonce.begin());
  if (!state.used.emplace(state.keys.at(context), nonce).second) {
    ADD_FAILURE() << "a TLS nonce was used twice with one key";
  }
}

}  // namespace

// What replaces the deprecated RAND_METHOD is a whole provider.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
void ResetCrypto(std::uint64_t seed) {
  static const RAND_METHOD kMethod{.bytes = SeededBytes};
  [[maybe_unused]] static const int kInstalled = RAND_set_rand_method(&kMethod);
  CryptoState::Get() = {.random = Random(seed)};
}
#pragma GCC diagnostic pop

std::size_t EncryptedRecords() { return CryptoState::Get().used.size(); }

// The linker sends the record layer's calls here. They carry each key and each nonce.
// NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming)
extern "C" decltype(EVP_CipherInit_ex2) __real_EVP_CipherInit_ex2;
extern "C" int __wrap_EVP_CipherInit_ex2(EVP_CIPHER_CTX* context, const EVP_CIPHER* cipher,
                                         const unsigned char* key, const unsigned char* iv,
                                         int encrypt, const OSSL_PARAM* parameters) {
  const int result = __real_EVP_CipherInit_ex2(context, cipher, key, iv, encrypt, parameters);
  if (result == 1) NoteCipherInit(context, key, iv);
  return result;
}
// NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming)

}  // namespace culvert::simulation
