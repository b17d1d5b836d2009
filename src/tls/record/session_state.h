// Everything that a successor needs to continue an established TLS 1.3 session.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/time.h"
#include "tls/record/secret.h"
#include "tls/record/stream.h"
#include "tls/x509/peer.h"

namespace culvert::tls {

// This is unvalidated data: Session::Import() checks it. It holds no outgoing ciphertext, because a
// session writes that straight to its output.
struct SessionState {
  struct Direction {
    // The current traffic secret is as long as the suite's hash, and is padded with zeros.
    Secret<kMaxSecretBytes> secret;
    // This is the sequence number of the next record. It alone decides when we update our key.
    std::uint64_t sequence = 0;
    bool closed = false;  // close_notify has been sent in this direction.
  };

  std::uint16_t cipher_suite = 0;  // The IANA number.
  bool server = false;             // Our role.
  Direction read;
  Direction write;

  // The start of a record whose end has not arrived.
  std::vector<std::uint8_t> partial_record;
  // These describe a handshake message that spans records: up to four bytes of its header and, once
  // that is whole, how much of its body is still to come. Bodies are never kept.
  std::vector<std::uint8_t> message_header;
  std::uint32_t message_bytes_left = 0;
  // This counts the records and messages since the last record that carried data.
  std::uint32_t steps_without_data = 0;

  // Plaintext that was written and not yet flushed: less than one record.
  std::vector<std::uint8_t> pending_plaintext;
  // The most plaintext that the peer takes in a record.
  std::uint32_t max_plaintext_bytes = kMaxPlaintextBytes;
  bool key_update_owed = false;

  std::string peer_identity;              // The URI SAN of the leaf that the handshake accepted.
  std::vector<Der> peer_chain;            // See Session::peer_chain().
  std::vector<Der> peer_spare;            // See Peer::spare.
  WallTime own_expiry = WallTime::max();  // See Session::own_expiry().
};

}  // namespace culvert::tls
