// Ownership of OpenSSL's objects, and its errors as values.
#pragma once

#include <openssl/bio.h>
#include <openssl/types.h>

#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"

namespace culvert::tls {

template <auto Free>
struct FreeWith {
  template <typename T>
  void operator()(T* object) const {
    Free(object);
  }
};

// Usage: Owned<X509, X509_free> certificate(X509_new());
template <typename T, auto Free>
using Owned = std::unique_ptr<T, FreeWith<Free>>;

using OwnedBio = Owned<BIO, BIO_free>;

// Returns "<action>: <the first reason in this thread's error queue>", and empties the queue.
[[nodiscard]] std::unexpected<Error> FailOpenSsl(std::string_view action);

// Returns a BIO that reads `text`, which must outlive it, or null if `text` is too large.
[[nodiscard]] OwnedBio ReadingBio(std::string_view text);
[[nodiscard]] OwnedBio WritingBio();
// Returns what has been written to a WritingBio.
[[nodiscard]] std::string BioText(BIO* bio);

}  // namespace culvert::tls
