// Whether peers would accept a certificate of ours.
#pragma once

#include <chrono>
#include <vector>

#include "base/error.h"
#include "base/spiffe_id.h"
#include "base/time.h"
#include "identity/expiry.h"
#include "tls/handshake/credentials.h"
#include "tls/x509/revocation.h"

namespace culvert::identity {

// An issuer's clock may be this far ahead of ours.
inline constexpr Duration kIssuerSkew = std::chrono::seconds(5);

struct Assessment {
  Result<> works;
  // The leaf comes first, then the CAs that it depends on, as far as they are known.
  std::vector<Validity> path;
};

// Judges the certificate, as client and as server, like a peer that has the same roots and the
// same `revocations`, which may be null.
[[nodiscard]] Assessment Assess(const tls::Credentials& own, const tls::RevocationList* revocations,
                                WallTime now);

// Fails, naming the certificate, if our own leaf or one of its intermediates is on the list.
[[nodiscard]] Result<> CheckNotRevoked(const tls::Credentials& own,
                                       const tls::RevocationList& list);

}  // namespace culvert::identity
