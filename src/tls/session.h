// One mutual TLS connection: bytes in, bytes out, no sockets and no clock.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/failure.h"
#include "base/pinned.h"
#include "base/spiffe_id.h"
#include "base/time.h"
#include "tls/handshake/credentials.h"
#include "tls/record/session_state.h"
#include "tls/record/stream.h"
#include "tls/x509/peer.h"

namespace culvert::tls {

// A session belongs to one thread at a time. After any failure, every call fails in the same way.
class Session : Pinned {
 public:
  // `output` outlives the session. Certificates are checked as of `now`, or of SetTime(). The
  // credentials are held only until the handshake ends.
  Session(std::shared_ptr<const Credentials> credentials, ClientRole role, WallTime now,
          Output& output);
  Session(std::shared_ptr<const Credentials> credentials, ServerRole role, WallTime now,
          Output& output);
  // Makes an empty session, for Import().
  explicit Session(Output& output);
  ~Session();

  // Call this once, before anything else, in both roles. A client writes its first flight.
  [[nodiscard]] Result<void, Failure> Start();
  // Replaces Start() for a session made without credentials. The session continues where Export()
  // left off, already established and with no kHandshakeDone to come. It writes nothing, and any
  // state is safe to pass. The caller must check peer_chain() against its own roots, clock and
  // revocation list.
  [[nodiscard]] Result<void, Failure> Import(const SessionState& state);

  // Returns false during the handshake, after a failure, and for TLS 1.2.
  [[nodiscard]] bool CanExport() const;
  // Requires CanExport(). It changes nothing, so the session can continue if no successor takes the
  // state. Of this session and those made from the state, only one may ever write, or a nonce would
  // be reused.
  [[nodiscard]] SessionState Export() const;

  // Call this before each Read of a handshake: a certificate may be issued after the handshake
  // began.
  void SetTime(WallTime now);
  // Consumes from the front of `input`, which it overwrites, up to the next event. Call it until
  // kNeedInput, even with `input` empty: that call frees what was kept of a split record. It may
  // write to the output: handshake flights, and on failure the alert.
  [[nodiscard]] Result<Event, Failure> Read(MutableBytes& input);

  // Encrypts each record that fills up, and buffers the rest until Flush(). It requires
  // established(). Flush() reports a failure, or a write after Close().
  void Write(Bytes plaintext);
  // Encrypts the buffered plaintext.
  [[nodiscard]] Result<void, Failure> Flush();
  // Flushes and writes close_notify; reading goes on. Does nothing the second time, after a
  // failure, or before the handshake is done.
  void Close();

  [[nodiscard]] bool established() const;
  // Returns the URI SAN of the peer's leaf. It requires established().
  [[nodiscard]] const SpiffeId& peer_identity() const;
  // Returns the verified path, from the leaf to the trust anchor. It requires established().
  [[nodiscard]] const std::vector<Der>& peer_chain() const;
  // Returns the verified peer. It requires established().
  [[nodiscard]] const Peer& peer() const;
  // Stores the result of verifying the same peer again. References to peer() stay valid.
  void ReplacePeer(Peer peer);
  // Returns when the certificate that we presented expires, or WallTime::max() if an imported state
  // did not say.
  [[nodiscard]] WallTime own_expiry() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace culvert::tls
