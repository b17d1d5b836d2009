// The admin port's /status: what an operator wants to know first.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "admin/views/machine_state.h"
#include "identity/manager.h"
#include "identity/revocation_watch.h"
#include "inpod/zds/pod_registry.h"
#include "proxy/shared/inspection.h"

namespace culvert::admin {

// In each table, the page lists only the busiest or the latest.
inline constexpr std::size_t kMaxStatusRows = 20;

struct Status {
  std::string_view engine;
  std::size_t workers = 0;
  std::vector<std::string> pending;   // The conditions that readiness waits for.
  std::optional<bool> xds_connected;  // It is unset if xDS is off.
  std::vector<std::string> missing_policies;
  Circumstances circumstances;
  std::vector<inpod::PodRegistry::Entry> pods;
  std::vector<identity::CertificateStatus> certificates;
  std::optional<identity::RevocationStatus> revocations;
  proxy::Inspection traffic;
};

[[nodiscard]] std::string StatusJson(Status status);

}  // namespace culvert::admin
