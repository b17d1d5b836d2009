// Verifies a control-plane server's certificate.
#pragma once

#include <memory>
#include <string>

#include "base/error.h"
#include "base/pinned.h"
#include "control/channel_options.h"

struct ssl_st;  // OpenSSL's SSL.

namespace culvert::control {

struct FreeSsl {
  void operator()(ssl_st* ssl) const;
};
using SslPtr = std::unique_ptr<ssl_st, FreeSsl>;

class ServerTrust : Pinned {
 public:
  // `options` must outlive this object.
  explicit ServerTrust(const ChannelOptions& options) : options_(options) {}

  // Returns a client session that accepts only the configured names under the present roots. A root
  // file that has become unusable leaves the last good roots in force.
  [[nodiscard]] Result<SslPtr> NewSession();

 private:
  const ChannelOptions& options_;
  std::shared_ptr<ssl_ctx_st> context_;
};

// Returns why the session's certificate check failed, or `otherwise` if it did not.
[[nodiscard]] std::string HandshakeFailure(const ssl_st* ssl, std::string otherwise);

}  // namespace culvert::control
