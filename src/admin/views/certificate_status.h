// The part of /status that shows certificates, roots and revocation lists.
#pragma once

#include <optional>
#include <span>

#include "admin/views/json.h"
#include "base/time.h"
#include "identity/manager.h"
#include "identity/revocation_watch.h"

namespace culvert::admin {

[[nodiscard]] Json CertificateRows(std::span<const identity::CertificateStatus> all, WallTime now);
// Lists each root that some identity trusts, once.
[[nodiscard]] Json RootRows(std::span<const identity::CertificateStatus> all);
// Returns an empty object if CRL_PATH is not set.
[[nodiscard]] Json RevocationsJson(const std::optional<identity::RevocationStatus>& status);

}  // namespace culvert::admin
