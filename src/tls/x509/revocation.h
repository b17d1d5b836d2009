// Certificate revocation lists, as read from CRL_PATH.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "tls/x509/peer.h"

namespace culvert::tls {

// A list is built once, then shared between threads.
//
// A list can only take trust away, so its entries count whatever its dates and its signature. A
// certificate whose issuer has no list passes.
class RevocationList {
 public:
  // Parses any number of PEM lists, or one in DER. Empty input revokes nothing.
  [[nodiscard]] static Result<std::shared_ptr<const RevocationList>> Parse(
      std::string_view pem_or_der);

  // Fails, naming the certificate, if any in `chain` is revoked or unreadable.
  // A self-signed root at its end is exempt.
  [[nodiscard]] Result<> Check(std::span<const Der> chain) const;

  // Checks the lists' signatures against a new peer's verified path, which is where the lists'
  // issuers become known. Fails if there are lists in the name of one of its CAs and that CA signed
  // none of them: then nothing says that the certificate below is still good.
  [[nodiscard]] Result<> CheckSignatures(std::span<const Der> path) const;

  // Returns the number of revoked certificates.
  [[nodiscard]] std::size_t size() const { return revoked_.size(); }

 private:
  struct SignedList;

  RevocationList() = default;
  [[nodiscard]] Result<> Add(const Der& der);
  // `issuer` is the next on the path, or null.
  [[nodiscard]] Result<> CheckOne(const Der& der, const Der* issuer, bool may_be_root) const;
  [[nodiscard]] Result<> CheckSignedBy(const Der& authority) const;

  std::vector<std::shared_ptr<const SignedList>> lists_;
  std::multimap<Der, const SignedList*> revoked_;  // The key is the serial number's DER.

  // This caches the result of CheckSignedBy() for each CA, so that a list is hashed once and not at
  // every handshake.
  mutable std::mutex verdicts_mutex_;
  mutable std::map<Der, Result<>> verdicts_;
};

}  // namespace culvert::tls
