// The chain of a key, from a file whose certificates are in any order.
#pragma once

#include <string_view>
#include <vector>

#include "base/error.h"
#include "tls/x509/certificate.h"
#include "tls/x509/private_key.h"

namespace culvert::tls {

// Returns the certificate of `key`, then the CAs, each after the one that it issued. Of several
// certificates for the key, the last to expire is taken. Duplicates and other leaves are left out.
[[nodiscard]] Result<std::vector<Certificate>> ChainOfKey(const PrivateKey& key,
                                                          std::string_view pem);

}  // namespace culvert::tls
