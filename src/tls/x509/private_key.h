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

// A key is immutable, cheap to copy, and safe to share between threads. It cannot be printed.
class PrivateKey {
 public:
  // Generates a fresh ECDSA P-256 key.
  [[nodiscard]] static Result<PrivateKey> Generate();
  // Parses an unencrypted PEM key of any type.
  [[nodiscard]] static Result<PrivateKey> FromPem(std::string_view pem);

  // Returns a PEM certificate request, signed with SHA-256, that has an empty subject and one URI
  // SAN.
  [[nodiscard]] Result<std::string> MakeCsr(const SpiffeId& identity) const;

  [[nodiscard]] evp_pkey_st* get() const { return key_.get(); }

 private:
  explicit PrivateKey(std::shared_ptr<evp_pkey_st> key) : key_(std::move(key)) {}

  std::shared_ptr<evp_pkey_st> key_;
};

}  // namespace culvert::tls
