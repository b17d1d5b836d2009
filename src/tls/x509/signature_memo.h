// Spares a peer that comes again the check of the signatures on its certificates.
#pragma once

#include <openssl/types.h>

namespace culvert::tls {

// Call it before X509_verify_cert, once the time is set in `store`. OpenSSL still builds the path
// to the store's own roots and judges it. Only its last step is spared, the one for signatures and
// dates, and only if this thread has seen the very same path pass it, and every date holds now.
void UseSignatureMemo(X509_STORE_CTX* store);

// Makes this thread forget every path. For measuring a first meeting.
void ClearSignatureMemo();

}  // namespace culvert::tls
