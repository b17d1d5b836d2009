// Encrypts or decrypts one direction of a TLS 1.3 connection (RFC 8446, sections 5.2, 5.3 and 7).
#pragma once

#include <openssl/evp.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "base/bytes.h"
#include "base/error.h"
#include "tls/record/secret.h"
#include "tls/record/session_state.h"
#include "tls/x509/openssl.h"

namespace culvert::tls {

enum class Suite : std::uint16_t { kAes128GcmSha256 = 0x1301, kAes256GcmSha384 = 0x1302 };

// Holds everything needed to continue in one direction.
struct KeyState {
  Suite suite = Suite::kAes256GcmSha384;
  Secret<kMaxSecretBytes> secret;  // It is as long as the suite's hash.
  std::uint64_t sequence = 0;      // The next record's sequence number.
};

[[nodiscard]] std::size_t SecretBytes(Suite suite);

class TrafficKey {
 public:
  enum class Use : std::uint8_t { kEncrypt, kDecrypt };

  [[nodiscard]] static Result<TrafficKey> Make(const KeyState& state, Use use);
  // Fails for a suite, a secret or a sequence number that no session can have had.
  [[nodiscard]] static Result<TrafficKey> Import(std::uint16_t cipher_suite,
                                                 const SessionState::Direction& direction, Use use);

  // Encrypts `pieces` into `record`, which must hold its header and have room for them and the tag.
  // A piece may already lie in its place. Returns false if OpenSSL fails.
  [[nodiscard]] bool Encrypt(MutableBytes record, std::initializer_list<Bytes> pieces);
  // Decrypts what lies between the header and the tag, in place. Returns false if it is not
  // authentic.
  [[nodiscard]] bool Decrypt(MutableBytes record);
  // Moves on to the next secret, as after a KeyUpdate.
  [[nodiscard]] Result<> Update();

  [[nodiscard]] const KeyState& state() const { return state_; }

 private:
  static constexpr std::size_t kNonceBytes = 12;

  TrafficKey(KeyState state, Use use);
  [[nodiscard]] Result<> Install();
  [[nodiscard]] bool Begin(Bytes header);
  [[nodiscard]] bool Transform(Bytes input, std::uint8_t* output);

  KeyState state_;
  Use use_;
  Secret<kNonceBytes> iv_;
  Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> cipher_;
};

}  // namespace culvert::tls
