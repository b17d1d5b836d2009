#include "tls/x509/chain.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <utility>

namespace culvert::tls {

Result<std::vector<Certificate>> ChainOfKey(const PrivateKey& key, std::string_view pem) {
  Result<std::vector<Certificate>> read = CertificatesFromPem(pem);
  if (!read) return read;
  Certificate own;
  std::vector<Certificate> chain;
  std::vector<X509*> seen;
  for (Certificate& each : *read) {
    if (X509_check_private_key(each.get(), key.get()) == 1) {
      if (!own ||
          ASN1_TIME_compare(X509_get0_notAfter(each.get()), X509_get0_notAfter(own.get())) > 0) {
        own = std::move(each);
      }
    } else if (X509_check_ca(each.get()) != 0 && !Includes(seen, each.get())) {
      seen.push_back(each.get());
      chain.push_back(std::move(each));
    }
  }
  ERR_clear_error();
  if (!own) return Fail("the certificate does not belong to the private key");
  chain.insert(chain.begin(), std::move(own));
  for (auto next = chain.begin() + 1; next != chain.end(); ++next) {
    const X509_NAME* wanted = X509_get_issuer_name((next - 1)->get());
    const auto issuer = std::find_if(next, chain.end(), [wanted](const Certificate& each) {
      return X509_NAME_cmp(X509_get_subject_name(each.get()), wanted) == 0;
    });
    if (issuer != chain.end()) std::rotate(next, issuer, issuer + 1);
  }
  return chain;
}

}  // namespace culvert::tls
