// The part of a session that libssl runs: every handshake, and the records of TLS 1.2.
#pragma once

#include <openssl/ssl.h>

#include <cstddef>
#include <memory>
#include <optional>

#include "base/bytes.h"
#include "base/error.h"
#include "base/failure.h"
#include "base/pinned.h"
#include "base/time.h"
#include "tls/handshake/credentials.h"
#include "tls/record/buffer.h"
#include "tls/record/stream.h"
#include "tls/record/traffic_key.h"
#include "tls/x509/openssl.h"
#include "tls/x509/peer.h"

namespace culvert::tls {

// libssl reads straight from the caller's input and writes straight to the output. It never reads
// ahead, so what follows the peer's Finished stays in the input.
class LibsslConnection : Pinned {
 public:
  // A peer may send this much before it is authenticated.
  static constexpr std::size_t kMaxHandshakeBytes = 128 * kKiB;

  struct Keys {
    TrafficKey read;
    TrafficKey write;
  };

  // Configures a context for the connections of this class.
  static void Prepare(SSL_CTX* context);

  LibsslConnection(std::shared_ptr<const Credentials> credentials, Role role, WallTime now,
                   Output& output);

  [[nodiscard]] Result<> Start();
  // Returns nullopt until the handshake is done, and then the verified peer.
  [[nodiscard]] Result<std::optional<Peer>, Failure> Handshake(MutableBytes& input);
  void SetTime(WallTime now) { now_ = now; }

  [[nodiscard]] bool is_server() const { return SSL_is_server(ssl_.get()) == 1; }
  [[nodiscard]] bool is_tls13() const { return SSL_version(ssl_.get()) == TLS1_3_VERSION; }
  // Returns the most plaintext that the peer takes in a record (RFC 6066, section 4).
  [[nodiscard]] std::size_t max_plaintext_bytes() const;
  // Extracts the keys after a TLS 1.3 handshake. The connection must not be used afterwards, or a
  // nonce would be reused.
  [[nodiscard]] Result<Keys> MakeKeys();

  // These carry the data after a TLS 1.2 handshake.
  [[nodiscard]] Result<Event> Read(MutableBytes& input);
  [[nodiscard]] Result<> Write(Bytes plaintext);
  void WriteCloseNotify();

 private:
  struct Callbacks;

  // Lends libssl the input for the length of `call`, and returns its SSL_ERROR_* code.
  template <typename Call>
  [[nodiscard]] int Run(MutableBytes& input, Call call);
  [[nodiscard]] std::unexpected<Error> TakeError();

  std::shared_ptr<const Credentials> credentials_;
  Role role_;
  WallTime now_;
  Output* output_;
  MutableBytes input_;
  std::size_t bytes_without_data_ = 0;
  std::optional<Result<Peer, Failure>> verdict_;
  std::optional<KeyState> client_key_;
  std::optional<KeyState> server_key_;
  RecordBuffer plaintext_;
  Owned<SSL, SSL_free> ssl_;
};

}  // namespace culvert::tls
