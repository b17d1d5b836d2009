// The mesh of the local configuration, read by a command as the proxy would read it.
#pragma once

#include <optional>

#include "admin/views/machine_state.h"
#include "base/pinned.h"
#include "config/settings.h"
#include "mesh/store.h"

namespace culvert::cli {

class LocalMesh : Pinned {
 public:
  // `settings` must outlive this object.
  explicit LocalMesh(const config::MeshSourceSettings& settings);

  // Returns nothing if the settings name no local configuration.
  [[nodiscard]] const std::optional<admin::LocalConfigState>& state() const { return state_; }
  // It is empty if the configuration is rejected.
  [[nodiscard]] const mesh::Snapshot& snapshot() const { return *store_.snapshot(); }
  // Returns nothing in shared mode, or to a user who may not see the rules. The result points into
  // this object.
  [[nodiscard]] std::optional<admin::MachineState> InspectMachine() const;

 private:
  const config::MeshSourceSettings& settings_;
  mesh::Store store_;
  std::optional<admin::LocalConfigState> state_;
};

}  // namespace culvert::cli
