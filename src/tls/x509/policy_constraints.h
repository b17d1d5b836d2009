// Certificate policies (RFC 5280, section 6.1), which OpenSSL checks only on request.
#pragma once

#include <openssl/types.h>

namespace culvert::tls {

// Returns whether the path that `store` has verified has a policy, if one of its CAs requires that.
// Any policy will do. The trust anchor's constraints count too.
[[nodiscard]] bool MeetsPolicyConstraints(const X509_STORE_CTX& store);

}  // namespace culvert::tls
