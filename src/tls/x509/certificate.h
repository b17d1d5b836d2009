// Reading X.509 certificates and PEM files.
#pragma once

#include <openssl/x509.h>

#include <ctime>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/time.h"
#include "tls/x509/openssl.h"
#include "tls/x509/peer.h"

namespace culvert::tls {

using Certificate = Owned<X509, X509_free>;

void FreeCertificateStack(STACK_OF(X509) * stack);
// The stack holds a reference to each certificate.
using CertificateStack = Owned<STACK_OF(X509), FreeCertificateStack>;

[[nodiscard]] CertificateStack StackOf(std::span<X509* const> certificates);
// Returns an empty vector for a null stack.
[[nodiscard]] std::vector<X509*> Elements(const STACK_OF(X509) * stack);
// Compares the certificates by content.
[[nodiscard]] bool Includes(std::span<X509* const> certificates, const X509* wanted);

// Returns the decoded bodies of the blocks with this label. Other blocks, and text between, are
// skipped.
[[nodiscard]] Result<std::vector<Der>> PemBlocks(std::string_view pem, std::string_view label);

// Returns null unless `der` is exactly one certificate.
[[nodiscard]] Certificate CertificateFromDer(Bytes der);
// Fails unless `pem` holds at least one certificate.
[[nodiscard]] Result<std::vector<Certificate>> CertificatesFromPem(std::string_view pem);

[[nodiscard]] Der ToDer(const X509& certificate);
// Encodes an unverified certificate, which may not be encodable.
[[nodiscard]] std::optional<Der> TryToDer(const X509& certificate);
// Returns the path that `store` has built, from the leaf to the trust anchor.
[[nodiscard]] std::vector<Der> PathOf(const X509_STORE_CTX& store);
[[nodiscard]] std::string ToPem(const X509& certificate);

[[nodiscard]] std::vector<std::string> UriSans(const X509& certificate);
// Fails unless the only URI SAN is a SPIFFE identity.
[[nodiscard]] Result<SpiffeId> IdentityOf(const X509& leaf);
// Returns the serial number in decimal.
[[nodiscard]] std::string SerialNumber(const X509& certificate);
// Returns the SHA-256 of the DER, in hexadecimal.
[[nodiscard]] std::string Fingerprint(const X509& certificate);
[[nodiscard]] std::string NameText(const X509_NAME* name);
// Returns a name for error messages: the first URI SAN, or else the subject.
[[nodiscard]] std::string DisplayName(const X509& certificate);
// Returns X509_V_OK if `now` is within the validity period, and otherwise the verification error.
[[nodiscard]] int CheckValidityPeriod(const X509& certificate, std::time_t now);
// Clamps the time to what WallTime can hold.
[[nodiscard]] Result<WallTime> ToWallTime(const ASN1_TIME* time);

}  // namespace culvert::tls
