// The judgement of a peer's certificates.
#pragma once

#include <openssl/types.h>

#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/spiffe_id.h"
#include "base/time.h"
#include "tls/peer.h"

namespace culvert::tls {

// Checks the path, the dates as of `now`, the key usage and the identity of the chain that libssl
// has put in `store`. A failure is also left in `store`, from which libssl chooses its alert.
[[nodiscard]] Result<Peer> VerifyPeer(X509_STORE_CTX* store, const Role& role, const SpiffeId& own,
                                      WallTime now);

// A peer that another process has verified. Checks that the chain is made of certificates and that
// its leaf names `identity`. Signatures and dates were the handshake's to judge.
[[nodiscard]] Result<Peer> ImportPeer(std::string_view identity, const std::vector<Der>& chain);

}  // namespace culvert::tls
