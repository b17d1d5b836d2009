#include "tests/tls/libssl_peer.h"

#include <openssl/err.h>

#include <array>

#include "base/check.h"
#include "tls/x509/certificate.h"
#include "tls/x509/private_key.h"

namespace culvert::test {
namespace {

void CountKeyUpdate(int writing, int /*version*/, int type, const void* message, std::size_t size,
                    SSL* /*ssl*/, void* count) {
  if (writing == 0 && type == SSL3_RT_HANDSHAKE && size > 0 &&
      *static_cast<const std::uint8_t*>(message) == SSL3_MT_KEY_UPDATE) {
    ++*static_cast<int*>(count);
  }
}

void UseLeaf(SSL_CTX* context, const Leaf& leaf) {
  const auto chain = tls::CertificatesFromPem(leaf.chain_pem).value();
  SSL_CTX_use_certificate(context, chain.front().get());
  for (const auto& issuer : std::span(chain).subspan(1)) {
    SSL_CTX_add1_chain_cert(context, issuer.get());
  }
  SSL_CTX_use_PrivateKey(context, tls::PrivateKey::FromPem(leaf.key_pem).value().get());
}

}  // namespace

LibsslPeer::LibsslPeer(Side side, const Leaf& leaf, std::string_view root_pem,
                       const Configure& configure) {
  const tls::Owned<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_method()));
  if (!leaf.chain_pem.empty()) UseLeaf(context.get(), leaf);
  X509_STORE_add_cert(SSL_CTX_get_cert_store(context.get()),
                      tls::CertificatesFromPem(root_pem).value().front().get());
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_session_id_context(context.get(), AsBytes("test").data(), 4);  // Enables tickets.
  SSL_CTX_set_msg_callback(context.get(), CountKeyUpdate);
  SSL_CTX_set_msg_callback_arg(context.get(), &key_updates_received);
  if (configure) configure(context.get());
  ssl_.reset(SSL_new(context.get()));
  SSL_set_bio(ssl(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  (side == Side::kClient ? SSL_set_connect_state : SSL_set_accept_state)(ssl());
  Receive({});
}

void LibsslPeer::Receive(const Wire& wire) {
  if (!failure.empty()) return;
  BIO_write(SSL_get_rbio(ssl()), wire.data(), static_cast<int>(wire.size()));
  ERR_clear_error();
  std::array<char, 4096> buffer{};
  std::size_t count = 0;
  while (SSL_read_ex(ssl(), buffer.data(), buffer.size(), &count) == 1) {
    received.append(buffer.data(), count);
  }
  const int outcome = SSL_get_error(ssl(), 0);
  closed = outcome == SSL_ERROR_ZERO_RETURN;
  if (outcome == SSL_ERROR_SSL) failure = tls::FailOpenSsl("libssl").error().message;
}

void LibsslPeer::Send(std::string_view text) {
  std::size_t count = 0;
  CULVERT_CHECK(SSL_write_ex(ssl(), text.data(), text.size(), &count) == 1);
}

Wire LibsslPeer::Take() {
  Wire wire(BIO_ctrl_pending(SSL_get_wbio(ssl())));
  BIO_read(SSL_get_wbio(ssl()), wire.data(), static_cast<int>(wire.size()));
  return wire;
}

}  // namespace culvert::test
