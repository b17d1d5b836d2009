// One worker's copy of the certificates in use, and the connections that wait for one.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/spiffe_id.h"
#include "base/time.h"
#include "proxy/shared/waiter.h"
#include "tls/handshake/credentials.h"

namespace culvert::proxy {

using CredentialsPtr = std::shared_ptr<const tls::Credentials>;

class CredentialCache {
 public:
  explicit CredentialCache(std::function<void(const SpiffeId&)> demand)
      : demand_(std::move(demand)) {}

  // Returns null if no certificate is valid. It fails only for the waiters that a failure is
  // waking.
  [[nodiscard]] Result<CredentialsPtr> Find(const SpiffeId& identity, WallTime now) const;
  // Asks the control thread, unless others already wait. The answer wakes the list.
  [[nodiscard]] WaitList& Demand(const SpiffeId& identity);

  void Set(const SpiffeId& identity, const Result<CredentialsPtr>& credentials, WallTime now);
  void Forget(const SpiffeId& identity);

 private:
  struct Entry {
    CredentialsPtr credentials;
    std::optional<Error> failure;
    WaitList waiters;
  };

  std::function<void(const SpiffeId&)> demand_;
  std::unordered_map<SpiffeId, Entry> entries_;
};

}  // namespace culvert::proxy
