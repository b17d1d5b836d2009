// How much memory the pods' connections may hold together.
#pragma once

#include <cstdint>
#include <optional>

#include "config/cgroup.h"
#include "config/environment.h"

namespace culvert::config {

// Returns the machine's physical memory in bytes.
[[nodiscard]] std::uint64_t MachineMemory();

// Returns CULVERT_MEMORY_BUDGET in bytes, or a default that fits the machine and the cgroup.
[[nodiscard]] std::uint64_t ReadMemoryBudget(Environment& env, std::uint64_t machine_bytes,
                                             std::optional<std::uint64_t> cgroup_limit_bytes);

// Returns how many bytes in the kernel's sockets are charged as one. Where the limit leaves them
// out, a pod's sockets take the share of the budget that they take of half the machine.
[[nodiscard]] std::uint64_t SocketBytesPerChargedByte(std::uint64_t budget_bytes,
                                                      std::uint64_t machine_bytes,
                                                      const CgroupLimits& cgroup);

}  // namespace culvert::config
