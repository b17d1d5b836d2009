#include "identity/own_certificate.h"

#include <openssl/x509.h>

#include <algorithm>
#include <span>
#include <utility>

#include "tls/handshake/verify.h"
#include "tls/x509/certificate.h"

namespace culvert::identity {
namespace {

std::vector<tls::Certificate> Parsed(std::span<const tls::CertificateInfo> certificates) {
  std::string pem;
  for (const tls::CertificateInfo& each : certificates) pem += each.pem;
  return tls::CertificatesFromPem(pem).value();  // The credentials were made of these.
}

Validity ValidityOf(const X509& certificate, CertificateKind kind) {
  return {kind, tls::DisplayName(certificate),
          tls::ToWallTime(X509_get0_notBefore(&certificate)).value_or(WallTime()),
          tls::ToWallTime(X509_get0_notAfter(&certificate)).value_or(WallTime())};
}

// A CA that has been issued again, with the same name and key, lasts as long as its latest copy.
Validity LatestCopyOf(const X509& ca, CertificateKind kind,
                      std::span<const tls::Certificate> candidates) {
  Validity latest = ValidityOf(ca, kind);
  for (const tls::Certificate& other : candidates) {
    if (X509_subject_name_cmp(&ca, other.get()) != 0 ||
        X509_PUBKEY_eq(X509_get_X509_PUBKEY(&ca), X509_get_X509_PUBKEY(other.get())) != 1) {
      continue;
    }
    latest = std::max(latest, ValidityOf(*other, kind),
                      [](const auto& a, const auto& b) { return a.not_after < b.not_after; });
  }
  return latest;
}

}  // namespace

Assessment Assess(const tls::Credentials& own, const tls::RevocationList* revocations,
                  WallTime now) {
  if (own.not_before() > now && own.not_before() <= now + kIssuerSkew) now = own.not_before();
  const std::vector<tls::Certificate> chain = Parsed(own.chain());
  const std::vector<tls::Certificate> roots = Parsed(own.roots());
  std::vector<tls::Der> path;
  Assessment assessment{.works = tls::VerifyOwn(chain, *own.anchors(), now, path)};
  if (assessment.works && revocations != nullptr) assessment.works = revocations->Check(path);

  assessment.path.push_back(ValidityOf(*chain.front(), CertificateKind::kLeaf));
  for (std::size_t i = 1; i < path.size(); ++i) {
    const tls::Certificate ca = tls::CertificateFromDer(path[i]);
    if (!ca) continue;
    assessment.path.push_back(own.anchors()->Holds(path[i])
                                  ? LatestCopyOf(*ca, CertificateKind::kRoot, roots)
                                  : LatestCopyOf(*ca, CertificateKind::kIntermediate, chain));
  }
  return assessment;
}

Result<> CheckNotRevoked(const tls::Credentials& own, const tls::RevocationList& list) {
  std::vector<tls::Der> chain;
  for (const tls::Certificate& each : Parsed(own.chain())) chain.push_back(tls::ToDer(*each));
  return list.Check(chain);
}

}  // namespace culvert::identity
