// Certificate authorities and leaves, made on the spot.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/spiffe_id.h"
#include "base/time.h"
#include "tls/handshake/credentials.h"
#include "tls/handshake/policy.h"

namespace culvert::test {

// This is 2030-01-01. Certificates are by default valid from 2020 to 2120, so the real clock works
// too.
inline constexpr WallTime kNow{std::chrono::seconds(1'893'456'000)};

// Returns spiffe://<trust_domain>/ns/default/sa/<service_account>
[[nodiscard]] SpiffeId Id(std::string_view service_account,
                          std::string_view trust_domain = "cluster.local");

struct CertificateSpec {
  std::vector<std::string> sans;  // As "URI:spiffe://...", "DNS:localhost" or "IP:127.0.0.1".
  std::string extended_key_usage = "serverAuth,clientAuth";    // Empty for none. Leaves only.
  std::string key_usage = "digitalSignature,keyEncipherment";  // Empty for none. Leaves only.
  WallTime not_before{std::chrono::seconds(1'577'836'800)};
  WallTime not_after{std::chrono::seconds(4'733'510'400)};
  bool rsa = false;                // RSA-2048, which is slow to make, in place of P-256.
  bool ca = false;                 // Makes a leaf claim to be a CA.
  std::int64_t serial_number = 0;  // Zero for a fresh one.
  // The subject's key identifier in OpenSSL's syntax. Empty for no identifier of either kind.
  std::string key_id = "hash";
  std::map<std::string, std::string> extensions;  // Further ones, by OpenSSL's names.
};

[[nodiscard]] CertificateSpec SpecFor(const SpiffeId& identity);

struct Leaf {
  std::string key_pem;
  std::string chain_pem;  // The leaf, then its intermediates.
};

// Aborts on any failure, which is a mistake in the test.
class Authority {
 public:
  [[nodiscard]] static Authority Root(std::string_view name = "root",
                                      const CertificateSpec& spec = {});
  [[nodiscard]] Authority Intermediate(std::string_view name = "intermediate",
                                       const CertificateSpec& spec = {}) const;
  // Returns the name and key of `other` in a new certificate that this authority signs. If that is
  // this authority itself, the result is a root.
  [[nodiscard]] Authority Certify(const Authority& other, const CertificateSpec& spec = {}) const;

  [[nodiscard]] Leaf Issue(const CertificateSpec& spec) const;
  // Returns the leaf alone, for the request's key. Like istiod, it ignores the request's own SAN.
  [[nodiscard]] std::string SignCsr(std::string_view csr_pem, const CertificateSpec& spec) const;

  // Returns a PEM revocation list of the first certificate in each of `certificates_pem`, long
  // expired.
  [[nodiscard]] std::string Revoke(const std::vector<std::string>& certificates_pem) const;

  // Returns a new leaf that trusts `roots_pem`, or this authority's root if that is empty.
  [[nodiscard]] std::shared_ptr<const tls::Credentials> MakeCredentials(
      const CertificateSpec& spec, const tls::Policy& policy = {},
      std::string_view roots_pem = {}) const;
  [[nodiscard]] std::shared_ptr<const tls::Credentials> MakeCredentials(
      const SpiffeId& identity, const tls::Policy& policy = {}) const;

  // Returns the authority's own certificate.
  [[nodiscard]] std::string pem() const;
  [[nodiscard]] const std::string& root_pem() const { return root_pem_; }
  // Returns this authority and those above it, without the root. It is empty for a root.
  [[nodiscard]] const std::string& intermediates_pem() const { return intermediates_pem_; }

 private:
  struct Signer;

  std::shared_ptr<const Signer> signer_;
  std::string root_pem_;
  std::string intermediates_pem_;
};

}  // namespace culvert::test
