// Credentials from keys and certificates that somebody else has made.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"
#include "identity/source.h"
#include "tls/handshake/policy.h"
#include "tls/x509/private_key.h"

namespace culvert::identity {

// PEM, from any number of DER certificates in a row.
[[nodiscard]] Result<std::string> CertificatesToPem(std::string_view der);
// From unencrypted PKCS #8.
[[nodiscard]] Result<tls::PrivateKey> KeyFromDer(std::string_view der);
// Overwrites a secret that has served its purpose.
void Wipe(std::string& secret);

// Gives the same credentials for the same certificates, which is how the manager knows that there
// is no news.
class CredentialsCache {
 public:
  [[nodiscard]] CredentialsResult Get(const tls::PrivateKey& key, const std::string& chain_pem,
                                      const std::string& roots_pem, const tls::Policy& policy);

 private:
  std::string chain_pem_;
  std::string roots_pem_;
  std::shared_ptr<const tls::Credentials> credentials_;
};

}  // namespace culvert::identity
