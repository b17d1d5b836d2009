// The interface of a source of certificates.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/pinned.h"
#include "base/spiffe_id.h"
#include "control/scheduler.h"
#include "tls/handshake/credentials.h"

namespace culvert::identity {

using CredentialsResult = Result<std::shared_ptr<const tls::Credentials>>;

// The limit spares the CA when a full node starts.
inline constexpr std::size_t kMaxConcurrentFetches = 8;

struct LocalPod {
  std::string uid;  // The Kubernetes uid.
  std::string ns;
  std::string service_account;
};

class Source : Pinned {
 public:
  using Done = std::move_only_function<void(CredentialsResult)>;
  using OnChange = std::move_only_function<void(const SpiffeId*)>;

  virtual ~Source() = default;

  // Either fails at once, or calls `done` once, later, on the control thread. Deadlines, retries,
  // dates and checking the identity are left to the caller.
  [[nodiscard]] virtual Result<std::unique_ptr<control::Pending>> Fetch(const SpiffeId& identity,
                                                                        Done done) = 0;
  [[nodiscard]] virtual std::size_t max_concurrent_fetches() const { return kMaxConcurrentFetches; }
  // Tells the source that the identity is no longer needed.
  virtual void Release(const SpiffeId& /*identity*/) {}
  // These report the pods that this node serves, for an issuer that must be told whom a certificate
  // is for.
  virtual void AddPod(const LocalPod& /*pod*/) {}
  virtual void RemovePod(const std::string& /*uid*/) {}

  // A source that learns of new certificates by itself calls `on_change` to say that Fetch() has a
  // new answer for that identity or, if it is null, for any. It is never called from within a call.
  void Subscribe(OnChange on_change) { on_change_ = std::move(on_change); }

 protected:
  void Changed(const SpiffeId* identity) {
    if (on_change_) on_change_(identity);
  }

 private:
  OnChange on_change_;
};

}  // namespace culvert::identity
