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

// Converts any number of concatenated DER certificates to PEM.
[[nodiscard]] Result<std::string> CertificatesToPem(std::string_view der);
// Parses unencrypted PKCS #8.
[[nodiscard]] Result<tls::PrivateKey> KeyFromDer(std::string_view der);
// Overwrites a secret that has served its purpose.
void Wipe(std::string& secret);

// Returns the same credentials object for the same certificates, which is how the manager knows
// that nothing has changed.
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
