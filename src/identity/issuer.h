// A small certificate authority, for machines that have no control plane.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/spiffe_id.h"
#include "base/time.h"
#include "tls/x509/certificate.h"
#include "tls/x509/private_key.h"

namespace culvert::identity {

inline constexpr std::chrono::days kDefaultRootLifetime(3650);
inline constexpr std::chrono::days kDefaultLeafLifetime(90);
// A certificate starts this early, so that a machine whose clock is behind accepts it at once.
inline constexpr std::chrono::minutes kBackdating(5);

struct Issued {
  std::string name;  // A leaf's identity, or a root's subject.
  std::string chain_pem;
  std::string key_pem;  // A renewal has none.
  WallTime not_after;
  bool shortened = false;  // It ends early, together with its issuer.
};

[[nodiscard]] Result<Issued> MakeRoot(std::chrono::days lifetime, WallTime now);

class Issuer {
 public:
  // `certificates_pem` holds the certificate of `key`, which is a root's or an intermediate's.
  [[nodiscard]] static Result<Issuer> Load(const tls::PrivateKey& key,
                                           std::string_view certificates_pem, WallTime now);

  // Makes a new key and its leaf.
  [[nodiscard]] Result<Issued> Issue(const SpiffeId& identity, std::chrono::days lifetime) const;
  // Certifies a leaf's key and identity again, by default for as long as before. The leaf may have
  // expired, but it must have been signed by this issuer or by one in `former_issuers_pem`.
  [[nodiscard]] Result<Issued> Renew(std::string_view chain_pem,
                                     std::optional<std::string_view> former_issuers_pem,
                                     std::optional<std::chrono::days> lifetime) const;

 private:
  Issuer(tls::PrivateKey key, std::vector<tls::Certificate> chain, WallTime now)
      : key_(std::move(key)), chain_(std::move(chain)), now_(now) {}

  [[nodiscard]] Result<Issued> Certify(EVP_PKEY* key, const SpiffeId& identity,
                                       std::chrono::days lifetime) const;

  tls::PrivateKey key_;
  std::vector<tls::Certificate> chain_;  // The issuer's own certificate comes first.
  WallTime now_;
};

}  // namespace culvert::identity
