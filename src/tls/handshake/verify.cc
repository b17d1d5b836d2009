#include "tls/handshake/verify.h"

#include <openssl/x509v3.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tls/x509/certificate.h"
#include "tls/x509/path.h"

namespace culvert::tls {
namespace {

// This leaves room for several cross-signed CAs. A peer chooses them, and its tunnel keeps them.
constexpr std::size_t kMaxSpareBytes = 16 * kKiB;
constexpr std::string_view kPeers = "the peer's";

std::string DateText(const ASN1_TIME* time) {
  const OwnedBio bio = WritingBio();
  ASN1_TIME_print_ex(bio.get(), time, ASN1_DTFLGS_ISO8601);
  return BioText(bio.get());
}

std::string PathProblem(int error, const X509& offender) {
  switch (error) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return "expired at " + DateText(X509_get0_notAfter(&offender));
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return "is not valid until " + DateText(X509_get0_notBefore(&offender));
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:  // Two meshes' roots often have the same name.
      return fmt::format("does not lead to a trusted root: unknown issuer \"{}\"",
                         NameText(X509_get_issuer_name(&offender)));
    case X509_V_ERR_INVALID_PURPOSE:
      return "has a key usage that forbids this side of TLS";
    case X509_V_ERR_NO_EXPLICIT_POLICY:
      return "lacks the certificate policy that one of its CAs requires";
    default:
      return fmt::format("is invalid: {}", X509_verify_cert_error_string(error));
  }
}

std::unexpected<Error> FailPath(X509_STORE_CTX* store, std::string_view whose = kPeers) {
  const X509* offender = X509_STORE_CTX_get_current_cert(store);
  if (offender == nullptr) offender = X509_STORE_CTX_get0_cert(store);
  return Fail("{} {} \"{}\" {}", whose,
              X509_STORE_CTX_get_error_depth(store) == 0 ? "certificate" : "CA certificate",
              DisplayName(*offender), PathProblem(X509_STORE_CTX_get_error(store), *offender));
}

// OpenSSL's own check lets a leaf sign certificates, or lack the right to sign a handshake.
bool HasWorkloadKeyUsage(X509* leaf) {
  if ((X509_get_extension_flags(leaf) & EXFLAG_KUSAGE) == 0) return true;
  return (X509_get_key_usage(leaf) & (KU_DIGITAL_SIGNATURE | KU_KEY_CERT_SIGN | KU_CRL_SIGN)) ==
         KU_DIGITAL_SIGNATURE;
}

Result<> CheckIsWorkloads(X509* leaf, std::string_view whose) {
  const bool is_ca = (X509_get_extension_flags(leaf) & EXFLAG_CA) != 0;
  if (!is_ca && HasWorkloadKeyUsage(leaf)) return {};
  return Fail("{} certificate \"{}\" {}", whose, DisplayName(*leaf),
              is_ca ? "is a CA's, not a workload's" : "has a key usage that is not a workload's");
}

using StoreContext = Owned<X509_STORE_CTX, X509_STORE_CTX_free>;

// The leaf comes first in `presented`, which must outlive the result. Returns null on failure.
StoreContext ContextFor(const CertificateStack& presented, bool is_client, const Roots& roots) {
  StoreContext store(X509_STORE_CTX_new());
  const bool ready =
      store != nullptr &&
      X509_STORE_CTX_init(store.get(), roots.store(), sk_X509_value(presented.get(), 0),
                          presented.get()) == 1 &&
      X509_STORE_CTX_set_default(store.get(), is_client ? "ssl_client" : "ssl_server") == 1;
  return ready ? std::move(store) : nullptr;
}

// Call this for each certificate on the path, from the leaf up.
void NoteExpiry(const X509& certificate, bool is_leaf, Peer& peer) {
  const WallTime expiry =
      std::max(ToWallTime(X509_get0_notAfter(&certificate)).value_or(WallTime()), WallTime());
  if (is_leaf) peer.leaf_expiry = peer.path_expiry = expiry;
  peer.path_expiry = std::min(peer.path_expiry, expiry);
}

std::vector<Der> WithinSpareLimit(std::vector<Der> certificates) {
  std::vector<Der> kept;
  std::size_t bytes = 0;
  for (Der& der : certificates) {
    if (der.empty() || bytes + der.size() > kMaxSpareBytes) continue;
    bytes += der.size();
    kept.push_back(std::move(der));
  }
  return kept;
}

Peer VerifiedPeer(const X509_STORE_CTX& store, SpiffeId identity) {
  Peer peer{.identity = std::move(identity), .chain = PathOf(store)};
  const std::vector<X509*> path = Elements(X509_STORE_CTX_get0_chain(&store));
  for (const X509* each : path) NoteExpiry(*each, each == path.front(), peer);
  for (const X509* presented : Elements(X509_STORE_CTX_get0_untrusted(&store))) {
    if (!Includes(path, presented)) peer.spare.push_back(TryToDer(*presented).value_or(Der()));
  }
  peer.spare = WithinSpareLimit(std::move(peer.spare));
  return peer;
}

}  // namespace

std::unexpected<Failure> TlsFailure(Error error) {
  return std::unexpected(Failure::OfPeer(Reason::kTls, std::move(error.message)));
}

Result<Peer, Failure> VerifyPeer(X509_STORE_CTX* store, const Role& role, const SpiffeId& own,
                                 WallTime now) {
  if (!VerifyPath(store, now)) return TlsFailure(FailPath(store).error());

  X509* leaf = X509_STORE_CTX_get0_cert(store);
  if (const Result<> fit = CheckIsWorkloads(leaf, kPeers); !fit) {
    X509_STORE_CTX_set_error(store, X509_V_ERR_INVALID_PURPOSE);
    return TlsFailure(fit.error());
  }
  Result<SpiffeId> identity = AcceptIdentity(role, own, UriSans(*leaf));
  if (!identity) {
    X509_STORE_CTX_set_error(store, X509_V_ERR_CERT_REJECTED);
    return std::unexpected(Failure::OfPeer(Reason::kPeerIdentity, identity.error().message));
  }
  return VerifiedPeer(*store, *std::move(identity));
}

Result<Peer> VerifyAgain(const Peer& peer, bool is_client, const Roots& roots, WallTime when) {
  if (when >= peer.leaf_expiry) return Fail("the peer's certificate has expired");
  const CertificateStack presented = StackOf({});
  for (const std::vector<Der>* list : {&peer.chain, &peer.spare}) {
    for (const Der& der : *list) {
      const Certificate certificate = CertificateFromDer(der);
      if (certificate == nullptr ||
          X509_add_cert(presented.get(), certificate.get(), X509_ADD_FLAG_UP_REF) != 1) {
        return Fail("a certificate of the peer is malformed");
      }
    }
  }
  const StoreContext store = ContextFor(presented, is_client, roots);
  if (store == nullptr) return FailOpenSsl("cannot verify the peer's certificate");
  if (!VerifyPath(store.get(), when)) return FailPath(store.get());
  return VerifiedPeer(*store, peer.identity);
}

Result<> VerifyOwn(std::span<const Certificate> chain, const Roots& roots, WallTime now,
                   std::vector<Der>& path) {
  std::vector<X509*> elements(chain.size());
  std::ranges::transform(chain, elements.begin(), &Certificate::get);
  const CertificateStack presented = StackOf(elements);
  for (const bool is_client : {true, false}) {
    const StoreContext store = ContextFor(presented, is_client, roots);
    if (store == nullptr) return FailOpenSsl("cannot verify the certificate");
    const bool valid = VerifyPath(store.get(), now);
    path = PathOf(*store);
    if (!valid) return FailPath(store.get(), "the");
  }
  return CheckIsWorkloads(elements.front(), "the");
}

Result<Peer> ImportPeer(const SessionState& state) {
  // This allows what a peer may send, and as much again for the certificates that came from our own
  // roots.
  constexpr std::size_t kMaxChainBytes = 128 * kKiB;
  std::optional<SpiffeId> id = SpiffeId::Restore(state.peer_identity);
  if (!id) return Fail("the peer's identity is not a SPIFFE identity");
  if (state.peer_chain.empty()) return Fail("the peer has no certificate");
  Peer peer{.identity = *std::move(id),
            .chain = state.peer_chain,
            .spare = WithinSpareLimit(state.peer_spare)};
  std::size_t bytes = 0;
  for (const Der& der : peer.chain) {
    bytes += der.size();
    if (bytes > kMaxChainBytes) return Fail("the peer's chain is over {} bytes", kMaxChainBytes);
    const Certificate certificate = CertificateFromDer(der);
    if (certificate == nullptr) return Fail("a certificate of the peer is malformed");
    const bool is_leaf = &der == &peer.chain.front();
    NoteExpiry(*certificate, is_leaf, peer);
    if (!is_leaf) continue;
    const std::vector<std::string> uris = UriSans(*certificate);
    if (std::ranges::find(uris, state.peer_identity) == uris.end()) {
      return Fail("the peer's certificate does not name its identity");
    }
    if (uris.size() > 1 || !SpiffeId::Parse(uris.front())) peer.leaf_expiry = peer.path_expiry = {};
  }
  return peer;
}

}  // namespace culvert::tls
