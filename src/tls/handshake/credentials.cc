#include "tls/handshake/credentials.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <set>
#include <span>
#include <utility>

#include "base/check.h"
#include "tls/handshake/libssl_connection.h"
#include "tls/x509/certificate.h"

namespace culvert::tls {
namespace {

struct Bundle {
  std::vector<Certificate> certificates;
  std::vector<CertificateInfo> facts;
};

Result<Bundle> ReadBundle(std::string_view pem) {
  Result<std::vector<Certificate>> certificates = CertificatesFromPem(pem);
  if (!certificates) return std::unexpected(certificates.error());
  Bundle bundle{.certificates = *std::move(certificates)};
  for (const Certificate& certificate : bundle.certificates) {
    const Result<WallTime> not_before = ToWallTime(X509_get0_notBefore(certificate.get()));
    const Result<WallTime> not_after = ToWallTime(X509_get0_notAfter(certificate.get()));
    if (!not_before || !not_after) {
      return Fail("certificate {} has a malformed date", bundle.facts.size() + 1);
    }
    bundle.facts.push_back({.pem = ToPem(*certificate),
                            .name = DisplayName(*certificate),
                            .serial_number = SerialNumber(*certificate),
                            .fingerprint = Fingerprint(*certificate),
                            .not_before = *not_before,
                            .not_after = *not_after});
  }
  return bundle;
}

// The roots share the context's store, and demand keys as strong as its handshakes do.
RootsPtr AnchorsOf(SSL_CTX* context, std::span<const Certificate> roots) {
  X509_STORE* store = SSL_CTX_get_cert_store(context);
  CULVERT_CHECK(X509_STORE_up_ref(store) == 1);
  X509_VERIFY_PARAM_set_auth_level(X509_STORE_get0_param(store),
                                   SSL_CTX_get_security_level(context));
  std::set<Der> anchors;
  for (const Certificate& root : roots) anchors.insert(ToDer(*root));
  return std::make_shared<const Roots>(std::move(anchors),
                                       std::shared_ptr<X509_STORE>(store, X509_STORE_free));
}

Result<> Install(SSL_CTX* context, const PrivateKey& key, std::span<const Certificate> chain,
                 std::span<const Certificate> roots) {
  if (X509_check_private_key(chain.front().get(), key.get()) != 1) {
    ERR_clear_error();
    return Fail("the certificate does not belong to the private key");
  }
  if (SSL_CTX_use_certificate(context, chain.front().get()) != 1 ||
      SSL_CTX_use_PrivateKey(context, key.get()) != 1) {
    return FailOpenSsl("cannot use the certificate");
  }
  for (const Certificate& intermediate : chain.subspan(1)) {
    if (SSL_CTX_add1_chain_cert(context, intermediate.get()) != 1) {
      return FailOpenSsl("cannot use an intermediate certificate");
    }
  }
  for (const Certificate& root : roots) {
    // This parses its extensions now. Otherwise the first worker to verify would write to it.
    X509_get_extension_flags(root.get());
    if (X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root.get()) != 1) {
      return FailOpenSsl("cannot use a root certificate");
    }
  }
  return {};
}

}  // namespace

Credentials::Credentials(SpiffeId identity, std::vector<CertificateInfo> chain,
                         std::vector<CertificateInfo> roots, RootsPtr anchors,
                         std::shared_ptr<ssl_ctx_st> context)
    : identity_(std::move(identity)),
      chain_(std::move(chain)),
      roots_(std::move(roots)),
      anchors_(std::move(anchors)),
      context_(std::move(context)) {}

Result<std::shared_ptr<const Credentials>> Credentials::Make(const PrivateKey& key,
                                                             std::string_view chain_pem,
                                                             std::string_view roots_pem,
                                                             const Policy& policy) {
  Result<Bundle> chain = ReadBundle(chain_pem);
  if (!chain) return FailWith("certificate chain", chain.error());
  Result<Bundle> roots = ReadBundle(roots_pem);
  if (!roots) return FailWith("root certificates", roots.error());
  Result<SpiffeId> identity = IdentityOf(*chain->certificates.front());
  if (!identity) return std::unexpected(std::move(identity).error());

  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  if (context == nullptr) return FailOpenSsl("cannot make a TLS context");
  Result<> ready = ApplyPolicy(policy, context.get());
  if (ready) ready = Install(context.get(), key, chain->certificates, roots->certificates);
  if (!ready) return std::unexpected(ready.error());
  LibsslConnection::Prepare(context.get());
  RootsPtr anchors = AnchorsOf(context.get(), roots->certificates);
  return std::shared_ptr<const Credentials>(
      new Credentials(*std::move(identity), std::move(chain->facts), std::move(roots->facts),
                      std::move(anchors), std::move(context)));
}

}  // namespace culvert::tls
