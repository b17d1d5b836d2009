// Certificate revocation lists, as read from CRL_PATH.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string_view>

#include "base/error.h"
#include "tls/peer.h"

namespace culvert::tls {

// Immutable: built once, then shared between threads.
//
// The lists come from the operator and can only take trust away, so neither their signatures nor
// their dates are judged. A certificate whose issuer has no list passes.
class RevocationList {
 public:
  // Any number of PEM lists, or one in DER. Empty input revokes nothing.
  [[nodiscard]] static Result<std::shared_ptr<const RevocationList>> Parse(
      std::string_view pem_or_der);

  // Fails with EKEYREVOKED, naming the certificate, if any in `chain` is revoked or unreadable.
  [[nodiscard]] Result<> Check(std::span<const Der> chain) const;

  // The number of revoked certificates.
  [[nodiscard]] std::size_t size() const { return revoked_.size(); }

 private:
  struct Issuer;

  RevocationList() = default;
  [[nodiscard]] Result<> Add(const Der& der);
  [[nodiscard]] Result<> CheckOne(const Der& der) const;

  // By the DER of the serial number.
  std::multimap<Der, std::shared_ptr<const Issuer>> revoked_;
};

}  // namespace culvert::tls
