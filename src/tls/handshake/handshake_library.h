// The OpenSSL library context in which handshakes run.
#pragma once

#include <openssl/types.h>

namespace culvert::tls {

// To decode one certificate's key, OpenSSL 3.0 compares every decoder that it has with every kind
// of key and every other decoder, which takes longer than checking the signature. This context has
// the default provider's own algorithms, but only the decoders, kinds of key and ciphers that a
// handshake can need. It lasts as long as the process, and any thread may use it.
//
// Null, which means OpenSSL's default context, from OpenSSL 3.2 on, which remembers the comparison,
// and wherever openssl.cnf chooses other providers, as for FIPS.
[[nodiscard]] OSSL_LIB_CTX* HandshakeLibrary();

}  // namespace culvert::tls
