// Private keys, and requests to have them certified.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/spiffe_id.h"

struct evp_pkey_st;  // OpenSSL's EVP_PKEY.

namespace culvert::tls {

// Immutable, cheap to copy, and safe to share between threads. It has no way out as text.
class PrivateKey {
 public:
  // A fresh ECDSA P-256 key.
  [[nodiscard]] static Result<PrivateKey> Generate();
  // From an unencrypted PEM key of any type.
  [[nodiscard]] static Result<PrivateKey> FromPem(std::string_view pem);

  // A PEM certificate request signed with SHA-256: an empty subject and one URI SAN.
  [[nodiscard]] Result<std::string> MakeCsr(const SpiffeId& identity) const;

  [[nodiscard]] evp_pkey_st* get() const { return key_.get(); }

 private:
  explicit PrivateKey(std::shared_ptr<evp_pkey_st> key) : key_(std::move(key)) {}

  std::shared_ptr<evp_pkey_st> key_;
};

}  // namespace culvert::tls
