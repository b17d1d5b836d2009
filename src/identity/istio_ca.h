// Certificates from Istio's CA.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>

#include "base/bytes.h"
#include "control/channel.h"
#include "identity/source.h"
#include "tls/handshake/policy.h"

namespace culvert::identity {

// Use this as the channel's `max_message_bytes`. It has room for a chain and several hundred roots.
inline constexpr std::size_t kMaxCaResponseBytes = 4 * kMiB;

struct IstioCaOptions {
  // In shared mode the proxy asks on a pod's behalf. Otherwise the CA certifies whoever the token
  // names.
  bool impersonate = true;
  std::chrono::seconds lifetime = std::chrono::hours(24);  // SECRET_TTL.
  tls::Policy tls_policy;                                  // It applies to the new credentials.
};

// `channel` must outlive the source.
[[nodiscard]] std::unique_ptr<Source> MakeIstioCa(control::Channel& channel,
                                                  const IstioCaOptions& options);

}  // namespace culvert::identity
