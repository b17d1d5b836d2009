// Where certificates come from.
#pragma once

#include <functional>
#include <memory>

#include "base/error.h"
#include "base/pinned.h"
#include "base/spiffe_id.h"
#include "control/scheduler.h"
#include "tls/credentials.h"

namespace culvert::identity {

using CredentialsResult = Result<std::shared_ptr<const tls::Credentials>>;

class Source : Pinned {
 public:
  using Done = std::move_only_function<void(CredentialsResult)>;

  virtual ~Source() = default;

  // Either fails at once, or calls `done` once, later, on the control thread. The credentials are
  // for `identity` and no other. Deadlines, retries and dates are the caller's business.
  [[nodiscard]] virtual Result<std::unique_ptr<control::Pending>> Fetch(const SpiffeId& identity,
                                                                        Done done) = 0;
};

}  // namespace culvert::identity
