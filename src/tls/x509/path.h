// Finding a valid path from a certificate to a trust anchor.
#pragma once

#include <openssl/types.h>

#include "base/time.h"

namespace culvert::tls {

// Replaces X509_verify_cert, which gives up if the first issuer of the right name is the wrong one.
// Every certificate among the store's roots is a trust anchor, self-signed or not. The path, or
// else the error, is left in `store`.
[[nodiscard]] bool VerifyPath(X509_STORE_CTX* store, WallTime now);

}  // namespace culvert::tls
