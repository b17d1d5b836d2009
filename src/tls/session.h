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

// Belongs to one thread at a time. After any failure, every call fails in the same way.
class Session : Pinned {
 public:
  // `output` outlives the session. Certificates are checked as of `now`, or of SetTime(). The
  // credentials are held only until the handshake ends.
  Session(std::shared_ptr<const Credentials> credentials, ClientRole role, WallTime now,
          Output& output);
  Session(std::shared_ptr<const Credentials> credentials, ServerRole role, WallTime now,
          Output& output);
  // For Import.
  explicit Session(Output& output);
  ~Session();

  // Call once, first, in both roles. A client writes its first flight.
  [[nodiscard]] Result<void, Failure> Start();
  // In place of Start, for a session made without credentials: carries on where Export left off,
  // established, and with no kHandshakeDone to come. Writes nothing. Any state is safe to pass.
  // The caller must check peer_chain() against its own roots, clock and revocation list.
  [[nodiscard]] Result<void, Failure> Import(const SessionState& state);

  // False during the handshake, after a failure, and for TLS 1.2.
  [[nodiscard]] bool CanExport() const;
  // Only if CanExport. Changes nothing, so the session can carry on if nobody takes the state. Of
  // this session and those made from the state, only one may ever write: a nonce would serve twice.
  [[nodiscard]] SessionState Export() const;

  // Call it before each Read of a handshake: a certificate may be issued after the handshake began.
  void SetTime(WallTime now);
  // Consumes from the front of `input`, which it overwrites, up to the next event. Call it until
  // kNeedInput, even with `input` empty: that call frees what was kept of a split record. It may
  // write to the output: handshake flights, and on failure the alert.
  [[nodiscard]] Result<Event, Failure> Read(MutableBytes& input);

  // Only after kHandshakeDone. Seals each record that fills up, and gathers the rest until Flush.
  // A failure, or a write after Close, is reported by Flush.
  void Write(Bytes plaintext);
  // Seals what was gathered.
  [[nodiscard]] Result<void, Failure> Flush();
  // Flushes and writes close_notify; reading goes on. Does nothing the second time, after a
  // failure, or before the handshake is done.
  void Close();

  [[nodiscard]] bool established() const;
  // Only after kHandshakeDone. The leaf's URI SAN.
  [[nodiscard]] const SpiffeId& peer_identity() const;
  // Only after kHandshakeDone. The verified path, from the leaf to the trust anchor.
  [[nodiscard]] const std::vector<Der>& peer_chain() const;
  // Only after kHandshakeDone.
  [[nodiscard]] const Peer& peer() const;
  // For the same peer, verified again. References to peer() stay valid.
  void ReplacePeer(Peer peer);
  // Of the certificate that we presented. The end of time if an imported state did not say.
  [[nodiscard]] WallTime own_expiry() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace culvert::tls
