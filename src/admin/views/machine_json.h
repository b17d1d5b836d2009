// The parts of `status` that the command can also show while no proxy runs. Nothing gives null.
#pragma once

#include <optional>

#include "admin/views/json.h"
#include "admin/views/machine_state.h"

namespace culvert::admin {

[[nodiscard]] Json LocalConfigJson(const std::optional<LocalConfigState>& state);
[[nodiscard]] Json MachineJson(const std::optional<MachineState>& state);

}  // namespace culvert::admin
