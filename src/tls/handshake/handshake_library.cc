#include "tls/handshake/handshake_library.h"

#include <openssl/core.h>
#include <openssl/core_dispatch.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/provider.h>

#include <algorithm>
#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "base/check.h"
#include "base/text.h"

namespace culvert::tls {
namespace {

constexpr const char* kProviderName = "culvert-handshake";

// The keys of certificates, and those of key exchange.
constexpr auto kKeyKinds =
    std::to_array<std::string_view>({"EC", "RSA", "RSA-PSS", "ED25519", "ED448", "X25519"});
// Those of the suites in policy.cc.
constexpr auto kCiphers = std::to_array<std::string_view>({"AES-128-GCM", "AES-256-GCM"});

// By the first of the algorithm's names.
bool IsAmong(const OSSL_ALGORITHM& algorithm, std::span<const std::string_view> wanted) {
  std::string_view names = algorithm.algorithm_names;
  return std::ranges::find(wanted, TakeUntil(names, ':')) != wanted.end();
}

bool IsNeededKey(const OSSL_ALGORITHM& algorithm) { return IsAmong(algorithm, kKeyKinds); }
bool IsNeededCipher(const OSSL_ALGORITHM& algorithm) { return IsAmong(algorithm, kCiphers); }
bool IsNeededDecoder(const OSSL_ALGORITHM& algorithm) {
  return IsNeededKey(algorithm) &&
         std::string_view(algorithm.property_definition).contains("SubjectPublicKeyInfo");
}

// A provider that implements nothing: it passes on part of the default provider's tables.
class NarrowProvider {
 public:
  explicit NarrowProvider(const OSSL_PROVIDER* source)
      : source_(source),
        keys_(Select(OSSL_OP_KEYMGMT, IsNeededKey)),
        ciphers_(Select(OSSL_OP_CIPHER, IsNeededCipher)),
        decoders_(Select(OSSL_OP_DECODER, IsNeededDecoder)) {}

  // Once. The callbacks' context must be the source's, so they find this object by a global.
  OSSL_LIB_CTX* MakeLibrary() {
    instance = this;
    OSSL_LIB_CTX* library = OSSL_LIB_CTX_new();
    CULVERT_CHECK(library != nullptr &&
                  OSSL_PROVIDER_add_builtin(library, kProviderName, Start) == 1 &&
                  OSSL_PROVIDER_load(library, kProviderName) != nullptr);
    return library;
  }

 private:
  // Tables end in an empty entry.
  std::vector<OSSL_ALGORITHM> Select(int operation, bool (*needed)(const OSSL_ALGORITHM&)) const {
    std::vector<OSSL_ALGORITHM> selected;
    int no_cache = 0;
    const OSSL_ALGORITHM* entry = OSSL_PROVIDER_query_operation(source_, operation, &no_cache);
    for (; entry->algorithm_names != nullptr; ++entry) {
      if (needed(*entry)) selected.push_back(*entry);
    }
    selected.emplace_back();
    return selected;
  }

  static const OSSL_ALGORITHM* Query(void* /*context*/, int operation, int* no_cache) {
    *no_cache = 0;
    if (operation == OSSL_OP_KEYMGMT) return instance->keys_.data();
    if (operation == OSSL_OP_CIPHER) return instance->ciphers_.data();
    if (operation == OSSL_OP_DECODER) return instance->decoders_.data();
    return OSSL_PROVIDER_query_operation(instance->source_, operation, no_cache);
  }

  static int Capabilities(void* /*context*/, const char* name, OSSL_CALLBACK* each,
                          void* argument) {
    return OSSL_PROVIDER_get_capabilities(instance->source_, name, each, argument);
  }

  static int Start(const OSSL_CORE_HANDLE* /*core*/, const OSSL_DISPATCH* /*in*/,
                   const OSSL_DISPATCH** out, void** context) {
    using Function = void (*)();
    static const std::array<OSSL_DISPATCH, 3> kFunctions{
        {{OSSL_FUNC_PROVIDER_QUERY_OPERATION, reinterpret_cast<Function>(Query)},
         {OSSL_FUNC_PROVIDER_GET_CAPABILITIES, reinterpret_cast<Function>(Capabilities)},
         {}}};
    *out = kFunctions.data();
    *context = OSSL_PROVIDER_get0_provider_ctx(instance->source_);
    return 1;
  }

  static inline const NarrowProvider* instance = nullptr;

  const OSSL_PROVIDER* source_;
  std::vector<OSSL_ALGORITHM> keys_;
  std::vector<OSSL_ALGORITHM> ciphers_;
  std::vector<OSSL_ALGORITHM> decoders_;
};

// Null unless OpenSSL runs on its default provider alone.
const OSSL_PROVIDER* SoleDefaultProvider() {
  OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, nullptr);
  std::vector<const OSSL_PROVIDER*> active;
  const auto note = [](OSSL_PROVIDER* provider, void* list) {
    static_cast<decltype(active)*>(list)->push_back(provider);
    return 1;
  };
  if (OSSL_PROVIDER_do_all(nullptr, note, &active) != 1 || active.size() != 1 ||
      EVP_default_properties_is_fips_enabled(nullptr) == 1) {
    return nullptr;
  }
  return std::string_view(OSSL_PROVIDER_get0_name(active[0])) == "default" ? active[0] : nullptr;
}

}  // namespace

OSSL_LIB_CTX* HandshakeLibrary() {
  static OSSL_LIB_CTX* const kLibrary = []() -> OSSL_LIB_CTX* {
    if (OPENSSL_version_major() > 3 || OPENSSL_version_minor() >= 2) return nullptr;
    const OSSL_PROVIDER* source = SoleDefaultProvider();
    return source == nullptr ? nullptr : (new NarrowProvider(source))->MakeLibrary();
  }();
  return kLibrary;
}

}  // namespace culvert::tls
