// One identity's key, chain and trust anchors, ready for handshakes.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/spiffe_id.h"
#include "base/time.h"
#include "tls/handshake/policy.h"
#include "tls/x509/private_key.h"
#include "tls/x509/roots.h"

namespace culvert::tls {

// The public facts of a certificate, for dumps.
struct CertificateInfo {
  std::string pem;
  std::string name;           // The URI SAN, or else the subject.
  std::string serial_number;  // Decimal.
  std::string fingerprint;    // SHA-256, in hexadecimal.
  WallTime not_before;
  WallTime not_after;  // It is clamped to what WallTime can hold.
};

// Credentials are immutable. They are built once, then shared between threads.
class Credentials {
 public:
  // `chain_pem` is the leaf, then its intermediates. `roots_pem` is one or more trust anchors for
  // peers. Fails if either is malformed or empty, or if the leaf does not belong to `key` or lacks
  // a SPIFFE identity as its only URI SAN. It verifies neither the dates nor the leaf's path.
  [[nodiscard]] static Result<std::shared_ptr<const Credentials>> Make(const PrivateKey& key,
                                                                       std::string_view chain_pem,
                                                                       std::string_view roots_pem,
                                                                       const Policy& policy);

  [[nodiscard]] const SpiffeId& identity() const { return identity_; }
  [[nodiscard]] WallTime not_before() const { return chain_.front().not_before; }
  [[nodiscard]] WallTime not_after() const { return chain_.front().not_after; }
  [[nodiscard]] const std::vector<CertificateInfo>& chain() const { return chain_; }
  [[nodiscard]] const std::vector<CertificateInfo>& roots() const { return roots_; }
  // Returns the roots in the form needed to verify a peer again.
  [[nodiscard]] const RootsPtr& anchors() const { return anchors_; }

  // The context serves both roles. Use it only to make connections, and never change it.
  [[nodiscard]] ssl_ctx_st* context() const { return context_.get(); }

 private:
  Credentials(SpiffeId identity, std::vector<CertificateInfo> chain,
              std::vector<CertificateInfo> roots, RootsPtr anchors,
              std::shared_ptr<ssl_ctx_st> context);

  SpiffeId identity_;
  std::vector<CertificateInfo> chain_;
  std::vector<CertificateInfo> roots_;
  RootsPtr anchors_;
  std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace culvert::tls
