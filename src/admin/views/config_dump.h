// The body of /config_dump.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "identity/manager.h"
#include "inpod/pod.h"
#include "mesh/record_keys.h"
#include "mesh/snapshot.h"
#include "proxy/shared/inspection.h"

namespace culvert::admin {

struct DumpedPod {
  inpod::PodInfo info;
  bool up = true;  // It is false while the pod awaits a retry.
};

struct DumpInput {
  std::shared_ptr<const mesh::Snapshot> mesh;
  mesh::RecordKeys local_records;  // The records from the local configuration.
  std::vector<identity::CertificateStatus> certificates;
  std::optional<std::vector<DumpedPod>> pods;  // It is unset in dedicated mode.
  std::vector<proxy::ConnectionStatus> connections;
  std::string config = "{}";  // Both are JSON objects.
  std::string version = "{}";
};

// Each call of the result appends a small piece, perhaps an empty one, and returns whether there is
// more. The dump shows one moment, however long it takes to read.
[[nodiscard]] std::move_only_function<bool(std::string& out)> StreamConfigDump(DumpInput input);

}  // namespace culvert::admin
