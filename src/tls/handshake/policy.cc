#include "tls/handshake/policy.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "tls/x509/openssl.h"

namespace culvert::tls {
namespace {

constexpr const char* kTls13Suites = "TLS_AES_256_GCM_SHA384:TLS_AES_128_GCM_SHA256";
constexpr const char* kTls12Suites =
    "ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-ECDSA-AES128-GCM-SHA256:"
    "ECDHE-RSA-AES256-GCM-SHA384:ECDHE-RSA-AES128-GCM-SHA256";
constexpr const char* kSignatureAlgorithms =
    "ecdsa_secp256r1_sha256:ecdsa_secp384r1_sha384:ecdsa_secp521r1_sha512:ed25519:"
    "rsa_pss_rsae_sha256:rsa_pss_rsae_sha384:rsa_pss_rsae_sha512:"
    "rsa_pkcs1_sha256:rsa_pkcs1_sha384:rsa_pkcs1_sha512";

// A client sends a key share for the first group only.
constexpr const char* kAllGroups = "X25519:P-256:P-384:X25519MLKEM768";
constexpr const char* kClassicalGroups = "X25519:P-256:P-384";
constexpr const char* kPostQuantumGroups = "X25519MLKEM768";

// Level 2 demands 112 bits of security: no RSA key under 2,048 bits and no SHA-1 signature.
constexpr int kSecurityLevel = 2;

bool SetGroups(SSL_CTX* context, const char* groups) {
  const bool known = SSL_CTX_set1_groups_list(context, groups) == 1;
  ERR_clear_error();
  return known;
}

Result<> ChooseGroups(const Policy& policy, SSL_CTX* context) {
  if (policy.pqc) {
    if (SetGroups(context, kPostQuantumGroups)) return {};
    return Fail("COMPLIANCE_POLICY=pqc needs {}, which came with OpenSSL 3.5; this is OpenSSL {}",
                kPostQuantumGroups, OpenSSL_version(OPENSSL_VERSION_STRING));
  }
  if (SetGroups(context, kAllGroups) || SetGroups(context, kClassicalGroups)) return {};
  return Fail("OpenSSL lacks one of the groups {}", kClassicalGroups);
}

}  // namespace

Result<> CheckPolicy(const Policy& policy) {
  const Owned<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_method()));
  if (context == nullptr) return FailOpenSsl("cannot make a TLS context");
  return ApplyPolicy(policy, context.get());
}

Result<> ApplyPolicy(const Policy& policy, SSL_CTX* context) {
  SSL_CTX_clear_options(context, SSL_CTX_get_options(context));
  SSL_CTX_set_options(context, SSL_OP_NO_COMPRESSION | SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET |
                                   SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
#ifdef SSL_OP_NO_RX_CERTIFICATE_COMPRESSION
  // Certificate compression would cost more time than it saves, and let unauthenticated peers feed
  // a decompressor.
  SSL_CTX_set_options(context,
                      SSL_OP_NO_TX_CERTIFICATE_COMPRESSION | SSL_OP_NO_RX_CERTIFICATE_COMPRESSION);
#endif
  SSL_CTX_set_security_level(context, kSecurityLevel);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  const int oldest = policy.allow_tls12 && !policy.pqc ? TLS1_2_VERSION : TLS1_3_VERSION;
  if (SSL_CTX_set_min_proto_version(context, oldest) != 1 ||
      SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(context, kTls13Suites) != 1 ||
      SSL_CTX_set_cipher_list(context, kTls12Suites) != 1 ||
      SSL_CTX_set1_sigalgs_list(context, kSignatureAlgorithms) != 1 ||
      SSL_CTX_set1_client_sigalgs_list(context, kSignatureAlgorithms) != 1 ||
      // A ticket would also use up a sequence number of the key that our record layer inherits.
      SSL_CTX_set_num_tickets(context, 0) != 1) {
    return FailOpenSsl("cannot set the TLS versions, suites and signature algorithms");
  }
  return ChooseGroups(policy, context);
}

}  // namespace culvert::tls
