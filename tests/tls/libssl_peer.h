// A peer that is libssl through and through, configured apart from the code under test.
#pragma once

#include <openssl/ssl.h>

#include <functional>
#include <string>
#include <string_view>

#include "tests/support/test_pki.h"
#include "tests/support/tls_endpoint.h"
#include "tls/x509/openssl.h"

namespace culvert::test {

class LibsslPeer {
 public:
  enum class Side : char { kClient, kServer };
  using Configure = std::function<void(SSL_CTX*)>;

  // An empty `leaf` presents no certificate.
  LibsslPeer(Side side, const Leaf& leaf, std::string_view root_pem,
             const Configure& configure = {});

  void Receive(const Wire& wire);
  void Send(std::string_view text);
  [[nodiscard]] Wire Take();
  [[nodiscard]] SSL* ssl() const { return ssl_.get(); }

  std::string received;
  bool closed = false;
  std::string failure;
  int key_updates_received = 0;

 private:
  tls::Owned<SSL, SSL_free> ssl_;
};

}  // namespace culvert::test
