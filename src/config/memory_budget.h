// How much memory the pods' connections may hold together.
#pragma once

#include <cstdint>
#include <optional>

#include "config/environment.h"

namespace culvert::config {

// Returns the machine's physical memory in bytes.
[[nodiscard]] std::uint64_t MachineMemory();

// Returns CULVERT_MEMORY_BUDGET in bytes, or a default that fits the machine and the cgroup.
[[nodiscard]] std::uint64_t ReadMemoryBudget(Environment& env, std::uint64_t machine_bytes,
                                             std::optional<std::uint64_t> cgroup_limit_bytes);

}  // namespace culvert::config
