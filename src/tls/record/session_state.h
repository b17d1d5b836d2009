// All that another process needs to carry on an established TLS 1.3 session.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/time.h"
#include "tls/record/secret.h"
#include "tls/record/stream.h"
#include "tls/x509/peer.h"

namespace culvert::tls {

// Plain data that may hold anything: Session::Import judges it. Sealed bytes are no part of it,
// because a session writes them straight to its output.
struct SessionState {
  struct Direction {
    // The current traffic secret: as many bytes as the suite's hash has, and then zeros.
    Secret<kMaxSecretBytes> secret;
    // Of the next record. It is also all that counts towards our next key update.
    std::uint64_t sequence = 0;
    bool closed = false;  // close_notify has passed.
  };

  std::uint16_t cipher_suite = 0;  // As IANA numbers them.
  bool server = false;             // Our role.
  Direction read;
  Direction write;

  // The start of a record whose end has not arrived.
  std::vector<std::uint8_t> unopened;
  // Of a handshake message that spans records: up to four bytes of its header, and once that is
  // whole, how much of its body is still to come. Bodies are never kept.
  std::vector<std::uint8_t> message_header;
  std::uint32_t message_bytes_left = 0;
  // Records and messages since the last that carried data.
  std::uint32_t steps_without_data = 0;

  // Plaintext that was written and not yet flushed: less than one record.
  std::vector<std::uint8_t> unsealed;
  // The most plaintext that the peer takes in a record.
  std::uint32_t max_plaintext_bytes = kMaxPlaintextBytes;
  bool key_update_owed = false;

  std::string peer_identity;              // The URI SAN of the leaf that the handshake accepted.
  std::vector<Der> peer_chain;            // As Session::peer_chain.
  std::vector<Der> peer_spare;            // As Peer::spare.
  WallTime own_expiry = WallTime::max();  // As Session::own_expiry.
};

}  // namespace culvert::tls
