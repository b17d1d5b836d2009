#include "tls/verify.h"

#include <openssl/x509v3.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>

#include "tls/certificate.h"
#include "tls/signature_memo.h"

namespace culvert::tls {
namespace {

std::string DateText(const ASN1_TIME* time) {
  const OwnedBio bio = WritingBio();
  ASN1_TIME_print_ex(bio.get(), time, ASN1_DTFLGS_ISO8601);
  return BioText(bio.get());
}

std::string PathProblem(int error, const X509& culprit) {
  switch (error) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return "expired at " + DateText(X509_get0_notAfter(&culprit));
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return "is not valid until " + DateText(X509_get0_notBefore(&culprit));
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:  // Two meshes' roots often have the same name.
      return fmt::format("does not lead to a trusted root: unknown issuer \"{}\"",
                         NameText(X509_get_issuer_name(&culprit)));
    case X509_V_ERR_INVALID_PURPOSE:
      return "has a key usage that forbids this side of TLS";
    default:
      return fmt::format("is invalid: {}", X509_verify_cert_error_string(error));
  }
}

std::unexpected<Error> FailPath(X509_STORE_CTX* store) {
  const X509* culprit = X509_STORE_CTX_get_current_cert(store);
  if (culprit == nullptr) culprit = X509_STORE_CTX_get0_cert(store);
  return Fail("the peer's {} \"{}\" {}",
              X509_STORE_CTX_get_error_depth(store) == 0 ? "certificate" : "CA certificate",
              DisplayName(*culprit), PathProblem(X509_STORE_CTX_get_error(store), *culprit));
}

// OpenSSL's own check lets a leaf sign certificates, or lack the right to sign a handshake.
bool HasWorkloadKeyUsage(X509* leaf) {
  if ((X509_get_extension_flags(leaf) & EXFLAG_KUSAGE) == 0) return true;
  return (X509_get_key_usage(leaf) & (KU_DIGITAL_SIGNATURE | KU_KEY_CERT_SIGN | KU_CRL_SIGN)) ==
         KU_DIGITAL_SIGNATURE;
}

}  // namespace

Result<Peer> VerifyPeer(X509_STORE_CTX* store, const Role& role, const SpiffeId& own,
                        WallTime now) {
  X509_STORE_CTX_set_time(store, 0, std::chrono::system_clock::to_time_t(now));
  // Whatever was delivered as a root is a trust anchor, self-signed or not.
  X509_STORE_CTX_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
  UseSignatureMemo(store);
  if (X509_verify_cert(store) != 1) return FailPath(store);

  X509* leaf = X509_STORE_CTX_get0_cert(store);
  if ((X509_get_extension_flags(leaf) & EXFLAG_CA) != 0) {
    X509_STORE_CTX_set_error(store, X509_V_ERR_INVALID_PURPOSE);
    return Fail("the peer's certificate \"{}\" is a CA's, not a workload's", DisplayName(*leaf));
  }
  if (!HasWorkloadKeyUsage(leaf)) {
    X509_STORE_CTX_set_error(store, X509_V_ERR_INVALID_PURPOSE);
    return Fail("the peer's certificate \"{}\" has a key usage that is not a workload's",
                DisplayName(*leaf));
  }
  Result<SpiffeId> identity = AcceptIdentity(role, own, UriSans(*leaf));
  if (!identity) {
    X509_STORE_CTX_set_error(store, X509_V_ERR_CERT_REJECTED);
    return std::unexpected(std::move(identity).error());
  }
  return Peer{.identity = *std::move(identity), .chain = PathOf(*store)};
}

Result<Peer> ImportPeer(std::string_view identity, const std::vector<Der>& chain) {
  // What a peer may send, and as much again for the certificates that came from our own roots.
  constexpr std::size_t kMaxChainBytes = 128 * kKiB;
  std::optional<SpiffeId> id = SpiffeId::Parse(identity);
  if (!id) return Fail("the peer's identity is not a SPIFFE identity");
  if (chain.empty()) return Fail("the peer has no certificate");
  std::size_t bytes = 0;
  for (const Der& der : chain) {
    bytes += der.size();
    if (bytes > kMaxChainBytes) return Fail("the peer's chain is over {} bytes", kMaxChainBytes);
    const Certificate certificate = KeylessCertificateFromDer(der);
    if (certificate == nullptr) return Fail("a certificate of the peer is malformed");
    if (&der != &chain.front()) continue;
    const std::vector<std::string> uris = UriSans(*certificate);
    if (std::ranges::find(uris, identity) == uris.end()) {
      return Fail("the peer's certificate does not name its identity");
    }
  }
  return Peer{.identity = *std::move(id), .chain = chain};
}

}  // namespace culvert::tls
