#include "control/grpc/server_trust.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <array>
#include <chrono>
#include <utility>

#include "base/address.h"
#include "base/log.h"
#include "base/read_file.h"
#include "base/text.h"
#include "tls/x509/path.h"

namespace culvert::control {
namespace {

// The limit is several times a public bundle of roots.
constexpr std::size_t kMaxRootsBytes = 4 * kMiB;
constexpr std::array<unsigned char, 3> kAlpnH2 = {2, 'h', '2'};

Result<> TrustPem(SSL_CTX* context, std::string_view pem, std::string_view origin) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  ERR_clear_error();
  std::size_t count = 0;
  // The empty pass phrase keeps OpenSSL from asking the terminal for one.
  std::string no_pass_phrase;
  while (X509* root = PEM_read_bio_X509(input.get(), nullptr, nullptr, no_pass_phrase.data())) {
    if (X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root) == 1) ++count;
    X509_free(root);
  }
  const bool read_all = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  ERR_clear_error();
  if (!read_all) return Fail("{} holds a malformed certificate", origin);
  if (count == 0) return Fail("{} holds no PEM certificate", origin);
  return {};
}

Result<> TrustRoots(SSL_CTX* context, std::string_view roots) {
  if (const std::optional<std::string> path = RootsPath(roots)) {
    const Result<std::string> pem = ReadFile(*path, kMaxRootsBytes);
    if (!pem) return std::unexpected(pem.error());
    return TrustPem(context, *pem, *path);
  }
  if (Trim(roots) != kSystemRoots) return TrustPem(context, Trim(roots), "the root setting");
  if (SSL_CTX_set_default_verify_paths(context) != 1) return Fail("the system has no roots");
  return {};
}

Result<std::shared_ptr<SSL_CTX>> MakeClientContext(const ChannelOptions& options) {
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  if (!context) return Fail("cannot make a TLS context");
  if (const Result<> applied = tls::ApplyPolicy(options.tls_policy, context.get()); !applied) {
    return std::unexpected(applied.error());
  }
  if (const Result<> trusted = TrustRoots(context.get(), options.roots); !trusted) {
    return FailWith("no roots to verify the server with", trusted.error());
  }
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  return context;
}

bool ProvesName(X509* leaf, const std::string& name) {
  if (IpAddress::Parse(name)) return X509_check_ip_asc(leaf, name.c_str(), 0) == 1;
  constexpr unsigned kFlags =
      X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT;
  return !name.empty() && X509_check_host(leaf, name.data(), name.size(), kFlags, nullptr) == 1;
}

// OpenSSL's own name check cannot accept either an address or a name, so it is made here.
int VerifyServer(X509_STORE_CTX* store, void* channel_options) {
  if (!tls::VerifyPath(store, std::chrono::system_clock::now())) return 0;
  const auto& options = *static_cast<const ChannelOptions*>(channel_options);
  X509* leaf = X509_STORE_CTX_get0_cert(store);
  if (ProvesName(leaf, options.server.host) || ProvesName(leaf, options.alt_hostname)) return 1;
  X509_STORE_CTX_set_error(store, X509_V_ERR_HOSTNAME_MISMATCH);
  return 0;
}

}  // namespace

void FreeSsl::operator()(ssl_st* ssl) const { SSL_free(ssl); }

Result<SslPtr> ServerTrust::NewSession() {
  if (Result<std::shared_ptr<SSL_CTX>> fresh = MakeClientContext(options_)) {
    context_ = *std::move(fresh);
    // NOLINTNEXTLINE(*-const-cast): OpenSSL only passes it back.
    SSL_CTX_set_cert_verify_callback(context_.get(), VerifyServer,
                                     const_cast<ChannelOptions*>(&options_));
  } else if (context_) {
    log::Warn(log::kApp, "keeping the last roots for {}: {}", options_.server.ToString(),
              fresh.error().message);
  } else {
    return std::unexpected(fresh.error());
  }

  SslPtr ssl(SSL_new(context_.get()));
  std::string host = options_.server.host;
  // RFC 6066 keeps addresses out of SNI.
  const bool ready =
      ssl && SSL_set_alpn_protos(ssl.get(), kAlpnH2.data(), kAlpnH2.size()) == 0 &&
      (IpAddress::Parse(host) || SSL_set_tlsext_host_name(ssl.get(), host.data()) == 1);
  if (!ready) return Fail("cannot make a TLS session");
  return ssl;
}

std::string HandshakeFailure(const ssl_st* ssl, std::string otherwise) {
  const auto verdict = SSL_get_verify_result(ssl);
  if (verdict == X509_V_OK) return otherwise;
  return fmt::format("its certificate was refused: {}", X509_verify_cert_error_string(verdict));
}

}  // namespace culvert::control
