#include "config/memory_budget.h"

#include <unistd.h>

#include <algorithm>
#include <string_view>

#include "base/bytes.h"

namespace culvert::config {
namespace {

constexpr std::uint64_t kMinBudgetBytes = 16 * kMiB;
constexpr std::uint64_t kMaxBudgetBytes = std::uint64_t{1} << 50;

// A cgroup's limit must also cover what is not charged to the budget. The fixed part is for the
// idle process and a small mesh. The share is for what grows with the load: the allocator's slack,
// socket buffers that have filled since they were measured, the metrics and a larger mesh. With 800
// stalled connections in a cgroup of 64 MiB, a budget of 40 MiB peaked at 59 MiB, and one of 48 MiB
// was killed.
constexpr std::uint64_t kFixedReserveBytes = 8 * kMiB;
constexpr std::uint64_t kLimitPerReservedByte = 4;

Result<std::uint64_t> ParseBudget(std::string_view text) {
  return ParseBytes(text, kMinBudgetBytes, kMaxBudgetBytes);
}

}  // namespace

std::uint64_t MachineMemory() {
  return static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
}

std::uint64_t ReadMemoryBudget(Environment& env, std::uint64_t machine_bytes,
                               std::optional<std::uint64_t> cgroup_limit_bytes) {
  // The machine is shared with the applications, but a cgroup's limit is for the proxy alone.
  std::uint64_t budget = machine_bytes / 2;
  if (const auto limit = cgroup_limit_bytes) {
    const std::uint64_t reserve = kFixedReserveBytes + (*limit / kLimitPerReservedByte);
    budget = std::min(budget, *limit - std::min(reserve, *limit));
  }
  return env.Parse("CULVERT_MEMORY_BUDGET", ParseBudget)
      .value_or(std::max(budget, kMinBudgetBytes));
}

std::uint64_t SocketBytesPerChargedByte(std::uint64_t budget_bytes, std::uint64_t machine_bytes,
                                        const CgroupLimits& cgroup) {
  if (!cgroup.memory_excludes_sockets) return 1;
  return std::max<std::uint64_t>(machine_bytes / 2 / budget_bytes, 1);
}

}  // namespace culvert::config
