// Reading X.509 certificates and PEM files.
#pragma once

#include <openssl/x509.h>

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
// It holds a reference to each certificate.
using CertificateStack = Owned<STACK_OF(X509), FreeCertificateStack>;

[[nodiscard]] CertificateStack StackOf(std::span<X509* const> certificates);
// None for a null stack.
[[nodiscard]] std::vector<X509*> Elements(const STACK_OF(X509) * stack);
// By content.
[[nodiscard]] bool Includes(std::span<X509* const> certificates, const X509* wanted);

// The decoded bodies of the blocks with this label. Other blocks, and text between, are skipped.
[[nodiscard]] Result<std::vector<Der>> PemBlocks(std::string_view pem, std::string_view label);

// Null unless `der` is exactly one certificate.
[[nodiscard]] Certificate CertificateFromDer(Bytes der);
// Likewise, for reading names and extensions only. Its public key is left undecoded, which saves
// nine tenths of the time on OpenSSL 3.0.
[[nodiscard]] Certificate KeylessCertificateFromDer(Bytes der);
// One or more.
[[nodiscard]] Result<std::vector<Certificate>> CertificatesFromPem(std::string_view pem);

[[nodiscard]] Der ToDer(const X509& certificate);
// For a certificate that nothing has verified yet.
[[nodiscard]] std::optional<Der> TryToDer(const X509& certificate);
// The path that `store` has built, from the leaf to the trust anchor.
[[nodiscard]] std::vector<Der> PathOf(const X509_STORE_CTX& store);
[[nodiscard]] std::string ToPem(const X509& certificate);

[[nodiscard]] std::vector<std::string> UriSans(const X509& certificate);
// In decimal.
[[nodiscard]] std::string SerialNumber(const X509& certificate);
[[nodiscard]] std::string NameText(const X509_NAME* name);
// For an error: the first URI SAN, or else the subject.
[[nodiscard]] std::string DisplayName(const X509& certificate);
// Clamped to what WallTime can hold.
[[nodiscard]] Result<WallTime> ToWallTime(const ASN1_TIME* time);

}  // namespace culvert::tls
