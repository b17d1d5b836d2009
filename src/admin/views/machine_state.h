// What `status`, `explain` and `check` know beside the mesh: the machine, and its local file.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/address.h"
#include "machine/report.h"
#include "mesh/model.h"
#include "mesh/snapshot.h"

namespace culvert::admin {

struct LocalConfigState {
  std::string file;   // It is empty for text in a variable.
  std::string error;  // It says why the file, as it is now, is rejected.
  std::vector<std::string> warnings;
};

struct MachineState {
  machine::Report report;
  const mesh::Snapshot* mesh = nullptr;
  const mesh::Workload* workload = nullptr;  // It is null if `mesh` does not describe the machine.
};

struct Circumstances {
  std::optional<LocalConfigState> local_config;
  std::optional<MachineState> machine;  // It is set in dedicated mode.
};

// Returns the machine's addresses that its workload lacks. Peers open no tunnel to them.
[[nodiscard]] std::vector<IpAddress> UnlistedAddresses(const MachineState& machine);
// Returns the keys of the policies that apply to the workload, but for dry runs.
[[nodiscard]] std::vector<std::string> EnforcedPolicies(const mesh::Snapshot& mesh,
                                                        const mesh::Workload& workload);

}  // namespace culvert::admin
