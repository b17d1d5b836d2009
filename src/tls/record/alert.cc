#include "tls/record/alert.h"

#include <openssl/ssl.h>

#include <string_view>

namespace culvert::tls {
namespace {

std::string_view AlertMeaning(std::uint8_t description) {
  switch (description) {
    case SSL_AD_UNKNOWN_CA:
      return "unknown CA: it does not trust the root of our certificate";
    case SSL_AD_BAD_CERTIFICATE:
      return "bad certificate: it refused our certificate or its identity";
    case SSL_AD_CERTIFICATE_EXPIRED:
      return "certificate expired: by its clock, ours has";
    case SSL_AD_CERTIFICATE_REQUIRED:  // OpenSSL has no text for these two.
      return "certificate required";
    case SSL_AD_MISSING_EXTENSION:
      return "missing extension";
    default:
      return SSL_alert_desc_string_long(description);
  }
}

}  // namespace

std::unexpected<Error> FailPeerAlert(std::uint8_t description) {
  return Fail("the peer sent TLS alert {} ({})", description, AlertMeaning(description));
}

}  // namespace culvert::tls
