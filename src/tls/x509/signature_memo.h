// A per-thread cache of certificate paths whose signatures have been verified.
#pragma once

#include <openssl/types.h>

namespace culvert::tls {

// Call this before X509_verify_cert, once the time is set in `store`. OpenSSL still builds the path
// to the store's own roots and verifies it. Only its last step, for signatures and dates, is
// skipped, and only if the very same path has passed it on this thread and every date is valid now.
void UseSignatureMemo(X509_STORE_CTX* store);

// Makes this thread forget every path. Benchmarks use it to measure cache misses.
void ClearSignatureMemo();

}  // namespace culvert::tls
