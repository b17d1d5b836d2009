#include "config/memory_budget.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "base/bytes.h"
#include "base/read_file.h"
#include "base/text.h"

namespace culvert::app {
namespace {

constexpr std::uint64_t kLeastBudgetBytes = 16 * kMiB;
constexpr std::uint64_t kMostBudgetBytes = std::uint64_t{1} << 50;

// A container sees its own cgroup at the top, whatever path it is told.
std::uint64_t LowestLimit(const std::filesystem::path& mount, std::filesystem::path group,
                          std::string_view file) {
  std::uint64_t lowest = UINT64_MAX;
  for (group = group.relative_path();; group = group.parent_path()) {
    if (const Result<std::string> text = ReadFile(mount / group / file, kKiB)) {
      lowest = std::min(lowest, ParseNumber(Trim(*text), 1, UINT64_MAX).value_or(UINT64_MAX));
    }
    if (group.empty()) return lowest;
  }
}

Result<std::uint64_t> ParseBudget(std::string_view text) {
  constexpr auto kSuffixes =
      std::to_array<std::pair<std::string_view, std::uint64_t>>({{"Ki", kKiB},
                                                                 {"Mi", kMiB},
                                                                 {"Gi", kMiB * kKiB},
                                                                 {"k", 1000},
                                                                 {"M", 1'000'000},
                                                                 {"G", 1'000'000'000},
                                                                 {"", 1}});
  for (const auto& [suffix, unit] : kSuffixes) {
    if (!text.ends_with(suffix)) continue;
    const Result<std::uint64_t> count =
        ParseNumber(text.substr(0, text.size() - suffix.size()), 1, kMostBudgetBytes / unit);
    if (count && *count * unit >= kLeastBudgetBytes) return *count * unit;
  }
  return Fail("expected a size of 16Mi or more, such as 512Mi or 2Gi");
}

}  // namespace

std::uint64_t DetectMemory(const std::filesystem::path& root) {
  auto lowest = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  const std::filesystem::path mount = root / "sys/fs/cgroup";
  const std::string groups = ReadFile(root / "proc/self/cgroup", 64 * kKiB).value_or("");
  // Each line is "id:controllers:path". Version 2 names no controller.
  for (std::string_view lines = groups; !lines.empty();) {
    std::string_view path = TakeUntil(lines, '\n');
    TakeUntil(path, ':');
    const std::string_view controllers = TakeUntil(path, ':');
    if (controllers.empty()) {
      lowest = std::min(lowest, LowestLimit(mount, path, "memory.max"));
    } else if (controllers == "memory") {
      lowest = std::min(lowest, LowestLimit(mount / "memory", path, "memory.limit_in_bytes"));
    }
  }
  return lowest;
}

// The other half is for the mesh, the metrics, the allocator and the kernel's socket buffers.
std::uint64_t ReadMemoryBudget(Environment& env, std::uint64_t detected_bytes) {
  return env.Parse("CULVERT_MEMORY_BUDGET", ParseBudget)
      .value_or(std::max(detected_bytes / 2, kLeastBudgetBytes));
}

}  // namespace culvert::app
