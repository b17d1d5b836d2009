#include "tls/handshake/libssl_connection.h"

#include <openssl/err.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "base/check.h"
#include "base/text.h"
#include "tls/handshake/verify.h"
#include "tls/record/alert.h"

namespace culvert::tls {
namespace {

constexpr std::array<unsigned char, 3> kAlpnHttp2{2, 'h', '2'};
constexpr int kMaxPeerChainBytes = 64 * kKiB;

// A client that offers no protocol at all does not get here, and is tolerated.
int SelectHttp2(SSL* /*ssl*/, const unsigned char** selected, unsigned char* selected_size,
                const unsigned char* offered, unsigned offered_size, void* /*argument*/) {
  unsigned char* match = nullptr;
  if (SSL_select_next_proto(&match, selected_size, kAlpnHttp2.data(), kAlpnHttp2.size(), offered,
                            offered_size) != OPENSSL_NPN_NEGOTIATED) {
    return SSL_TLSEXT_ERR_ALERT_FATAL;
  }
  *selected = match;
  return SSL_TLSEXT_ERR_OK;
}

// `hex` ends in a NUL.
std::optional<KeyState> KeyFromHex(const SSL* ssl, const char* hex) {
  const SSL_CIPHER* cipher = SSL_get_pending_cipher(ssl);
  if (cipher == nullptr) return std::nullopt;
  KeyState key{.suite = Suite{SSL_CIPHER_get_protocol_id(cipher)}};
  std::size_t size = 0;
  if ((key.suite != Suite::kAes128GcmSha256 && key.suite != Suite::kAes256GcmSha384) ||
      OPENSSL_hexstr2buf_ex(key.secret.bytes.data(), kMaxSecretBytes, &size, hex, '\0') != 1 ||
      size != SecretBytes(key.suite)) {
    return std::nullopt;
  }
  return key;
}

}  // namespace

struct LibsslConnection::Callbacks {
  static int Slot() {
    static const int kSlot = SSL_get_ex_new_index(0, nullptr, nullptr, nullptr, nullptr);
    return kSlot;
  }

  // Returns null for a connection that other code made from the same context.
  static LibsslConnection* Of(const SSL* ssl) {
    return static_cast<LibsslConnection*>(SSL_get_ex_data(ssl, Slot()));
  }

  static int Verify(X509_STORE_CTX* store, void* /*argument*/) {
    LibsslConnection* self = Of(static_cast<const SSL*>(
        X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx())));
    if (self == nullptr) return X509_verify_cert(store);
    if (self->credentials_ == nullptr) return 0;  // Only the first handshake may set the peer.
    self->verdict_ = VerifyPeer(store, self->role_, self->credentials_->identity(), self->now_);
    return self->verdict_->has_value() ? 1 : 0;
  }

  // Parses "<label> <client random> <secret>". The key log is libssl's only way to give out its
  // traffic secrets.
  static void KeyLog(const SSL* ssl, const char* text) {
    LibsslConnection* self = Of(ssl);
    if (self == nullptr) return;
    std::string_view line = text;
    const std::string_view label = TakeUntil(line, ' ');
    TakeUntil(line, ' ');
    if (line.empty()) return;
    // NOLINTBEGIN(bugprone-suspicious-stringview-data-usage): the view ends where `text` does.
    if (label == "CLIENT_TRAFFIC_SECRET_0") self->client_key_ = KeyFromHex(ssl, line.data());
    if (label == "SERVER_TRAFFIC_SECRET_0") self->server_key_ = KeyFromHex(ssl, line.data());
    // NOLINTEND(bugprone-suspicious-stringview-data-usage)
  }

  static int ReadInput(BIO* bio, char* data, std::size_t size, std::size_t* count) {
    MutableBytes& input = static_cast<LibsslConnection*>(BIO_get_data(bio))->input_;
    *count = std::min(size, input.size());
    BIO_clear_retry_flags(bio);
    if (*count == 0) {
      BIO_set_retry_read(bio);
      return 0;
    }
    std::ranges::copy(AsText(input.first(*count)), data);
    input = input.subspan(*count);
    return 1;
  }

  static int WriteOutput(BIO* bio, const char* data, std::size_t size, std::size_t* count) {
    Output& output = *static_cast<LibsslConnection*>(BIO_get_data(bio))->output_;
    for (Bytes rest = AsBytes({data, size}); !rest.empty();) {
      const Bytes piece = rest.first(std::min(rest.size(), kMaxReserveBytes));
      std::ranges::copy(piece, output.Reserve(piece.size()).begin());
      output.Commit(piece.size());
      rest = rest.subspan(piece.size());
    }
    *count = size;
    return 1;
  }

  // NOLINTNEXTLINE(google-runtime-int): OpenSSL's types.
  static long Control(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
    return command == BIO_CTRL_FLUSH ? 1 : 0;
  }

  static const BIO_METHOD* Method() {
    static const BIO_METHOD* const kMethod = [] {
      BIO_METHOD* method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "culvert session");
      CULVERT_CHECK(method != nullptr);
      BIO_meth_set_read_ex(method, ReadInput);
      BIO_meth_set_write_ex(method, WriteOutput);
      BIO_meth_set_ctrl(method, Control);
      return method;
    }();
    return kMethod;
  }
};

void LibsslConnection::Prepare(SSL_CTX* context) {
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_cert_verify_callback(context, Callbacks::Verify, nullptr);
  SSL_CTX_set_keylog_callback(context, Callbacks::KeyLog);
  SSL_CTX_set_alpn_select_cb(context, SelectHttp2, nullptr);
  SSL_CTX_set_max_cert_list(context, kMaxPeerChainBytes);
  SSL_CTX_set_read_ahead(context, 0);
  // Otherwise libssl would complete our chain from the roots, on every handshake.
  SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN | SSL_MODE_RELEASE_BUFFERS);
}

LibsslConnection::LibsslConnection(std::shared_ptr<const Credentials> credentials, Role role,
                                   WallTime now, Output& output)
    : credentials_(std::move(credentials)), role_(std::move(role)), now_(now), output_(&output) {}

template <typename Call>
int LibsslConnection::Run(MutableBytes& input, Call call) {
  ERR_clear_error();
  input_ = input;
  const int outcome = SSL_get_error(ssl_.get(), call());
  bytes_without_data_ += input.size() - input_.size();
  input = std::exchange(input_, {});
  return outcome;
}

Result<> LibsslConnection::Start() {
  CULVERT_CHECK(ssl_ == nullptr);
  ssl_.reset(SSL_new(credentials_->context()));
  OwnedBio bio(BIO_new(Callbacks::Method()));
  if (ssl_ == nullptr || bio == nullptr ||
      SSL_set_ex_data(ssl_.get(), Callbacks::Slot(), this) != 1 ||
      SSL_set_alpn_protos(ssl_.get(), kAlpnHttp2.data(), kAlpnHttp2.size()) != 0) {
    return FailOpenSsl("cannot start a TLS connection");
  }
  BIO_set_data(bio.get(), this);
  BIO_set_init(bio.get(), 1);
  BIO* both_ways = bio.release();
  SSL_set_bio(ssl_.get(), both_ways, both_ways);
  if (std::holds_alternative<ServerRole>(role_)) {
    SSL_set_accept_state(ssl_.get());
    return {};
  }
  SSL_set_connect_state(ssl_.get());
  MutableBytes nothing;
  if (const auto begun = Handshake(nothing); !begun) return Fail("{}", begun.error().message);
  return {};
}

Result<std::optional<Peer>, Failure> LibsslConnection::Handshake(MutableBytes& input) {
  CULVERT_CHECK(ssl_ != nullptr);
  const int outcome = Run(input, [this] { return SSL_do_handshake(ssl_.get()); });
  if (outcome != SSL_ERROR_NONE && outcome != SSL_ERROR_WANT_READ) {
    Error error = TakeError().error();  // This also empties OpenSSL's error queue.
    if (verdict_ && !*verdict_) return std::unexpected(verdict_->error());
    return TlsFailure(std::move(error));
  }
  if (bytes_without_data_ > kMaxHandshakeBytes) {
    return TlsFailure(
        {fmt::format("the peer's TLS handshake is longer than {} bytes", kMaxHandshakeBytes)});
  }
  if (outcome == SSL_ERROR_WANT_READ) return std::nullopt;
  if (!verdict_ || !*verdict_) return TlsFailure({"the TLS handshake ended with no verified peer"});
  bytes_without_data_ = 0;
  credentials_.reset();
  role_ = {};
  return **std::exchange(verdict_, std::nullopt);
}

std::size_t LibsslConnection::max_plaintext_bytes() const {
  constexpr std::size_t kUnitBytes = 256;
  const unsigned code = SSL_SESSION_get_max_fragment_length(SSL_get_session(ssl_.get()));
  const bool limited =
      code >= TLSEXT_max_fragment_length_512 && code <= TLSEXT_max_fragment_length_4096;
  return limited ? kUnitBytes << code : kMaxPlaintextBytes;
}

Result<LibsslConnection::Keys> LibsslConnection::MakeKeys() {
  if (!client_key_ || !server_key_) return Fail("libssl did not give out the traffic secrets");
  if (SSL_has_pending(ssl_.get()) == 1) return Fail("libssl read past the end of the handshake");
  Result<TrafficKey> read =
      TrafficKey::Make(is_server() ? *client_key_ : *server_key_, TrafficKey::Use::kDecrypt);
  Result<TrafficKey> write =
      TrafficKey::Make(is_server() ? *server_key_ : *client_key_, TrafficKey::Use::kEncrypt);
  if (!read || !write) return std::unexpected(read ? write.error() : read.error());
  return Keys{.read = *std::move(read), .write = *std::move(write)};
}

Result<Event> LibsslConnection::Read(MutableBytes& input) {
  plaintext_.Release();
  if (input.empty()) return Event{};  // Each record is taken whole, so libssl holds none back.
  const MutableBytes space = plaintext_.Spare();
  std::size_t count = 0;
  const int outcome =
      Run(input, [&] { return SSL_read_ex(ssl_.get(), space.data(), space.size(), &count); });
  if (outcome == SSL_ERROR_NONE) {
    bytes_without_data_ = 0;
    return Event{.kind = Event::Kind::kPlaintext, .plaintext = space.first(count)};
  }
  plaintext_.Release();
  if (outcome == SSL_ERROR_ZERO_RETURN) return Event{.kind = Event::Kind::kClosed};
  if (outcome != SSL_ERROR_WANT_READ) return TakeError();
  // libssl answers each attempt to renegotiate with a warning, however many there are.
  if (bytes_without_data_ > 2 * kMaxRecordBytes) {
    return Fail("TLS protocol error: the peer sent too many records without data");
  }
  return Event{};
}

Result<> LibsslConnection::Write(Bytes plaintext) {
  ERR_clear_error();
  std::size_t count = 0;
  if (SSL_write_ex(ssl_.get(), plaintext.data(), plaintext.size(), &count) != 1) return TakeError();
  return {};
}

void LibsslConnection::WriteCloseNotify() {
  SSL_shutdown(ssl_.get());
  ERR_clear_error();
}

std::unexpected<Error> LibsslConnection::TakeError() {
  const auto first = ERR_peek_error();
  const int reason = ERR_GET_LIB(first) == ERR_LIB_SSL ? ERR_GET_REASON(first) : 0;
  std::unexpected<Error> generic = FailOpenSsl("TLS protocol error");
  if (reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE) {
    return Fail("the peer sent no client certificate");
  }
  if (reason == SSL_R_UNSUPPORTED_PROTOCOL) {
    return Fail("the peer's TLS version is too old; TLS 1.2 needs TLS12_ENABLED=true");
  }
  if (const int alert = reason - SSL_AD_REASON_OFFSET; std::in_range<std::uint8_t>(alert)) {
    return FailPeerAlert(static_cast<std::uint8_t>(alert));
  }
  if (first == 0 && (SSL_get_shutdown(ssl_.get()) & SSL_RECEIVED_SHUTDOWN) != 0) {
    return Fail("the peer closed the connection during the TLS handshake");
  }
  return generic;
}

}  // namespace culvert::tls
