// Verification of a peer's certificates.
#pragma once

#include <openssl/types.h>

#include <span>
#include <vector>

#include "base/error.h"
#include "base/failure.h"
#include "base/spiffe_id.h"
#include "base/time.h"
#include "tls/record/session_state.h"
#include "tls/x509/certificate.h"
#include "tls/x509/peer.h"
#include "tls/x509/roots.h"

namespace culvert::tls {

// Reports `error` as a failure of TLS with the peer.
[[nodiscard]] std::unexpected<Failure> TlsFailure(Error error);

// Checks the path, the dates as of `now`, the key usage and the identity of the chain that libssl
// has put in `store`. A failure is also left in `store`, from which libssl chooses its alert.
[[nodiscard]] Result<Peer, Failure> VerifyPeer(X509_STORE_CTX* store, const Role& role,
                                               const SpiffeId& own, WallTime now);

// Returns the same peer with a path that leads to `roots` and is valid at `when`, if its
// certificates make one. It costs about as much as a handshake.
[[nodiscard]] Result<Peer> VerifyAgain(const Peer& peer, bool is_client, const Roots& roots,
                                       WallTime when);

// Checks our own chain, whose leaf comes first, as both a client and a server with `roots` would.
// `path` gets the path, or as much of it as was found.
[[nodiscard]] Result<> VerifyOwn(std::span<const Certificate> chain, const Roots& roots,
                                 WallTime now, std::vector<Der>& path);

// Rebuilds a peer that the predecessor has verified. Checks that the chain is made of certificates
// and that its leaf names the identity. A leaf whose names we would have refused counts as expired.
[[nodiscard]] Result<Peer> ImportPeer(const SessionState& state);

}  // namespace culvert::tls
