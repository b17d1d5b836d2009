#include "config/cgroup.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/read_file.h"
#include "base/text.h"
#include "config/values.h"

namespace culvert::config {
namespace {

using Path = std::filesystem::path;
using Limit = std::optional<std::uint64_t>;

// A cgroup without a limit says "max" in version 2. Version 1 says -1 for a CPU quota, and a number
// just below 2^63 for memory.
Limit ParseLimit(std::string_view text) {
  constexpr std::uint64_t kMaxLimit = std::uint64_t{1} << 62U;
  const Result<std::uint64_t> number = ParseNumber(Trim(text), 1, kMaxLimit);
  return number ? Limit(*number) : std::nullopt;
}

Limit CpusOf(std::string_view quota_text, std::string_view period_text) {
  const Limit quota = ParseLimit(quota_text);
  const Limit period = ParseLimit(period_text);
  return quota && period ? Limit((*quota + *period - 1) / *period) : std::nullopt;
}

void LowerTo(Limit& lowest, Limit limit) {
  if (limit) lowest = std::min(*limit, lowest.value_or(*limit));
}

// The file is missing where the controller is not enabled.
std::string ReadControl(const Path& file) { return ReadFile(file, kKiB).value_or(""); }

// Returns the directories of `group` and its ancestors. A container may be told its path on the
// host while its own cgroup is mounted at the top, and then only the last of them exists.
std::vector<Path> Ancestry(const Path& mount, const Path& group) {
  std::vector<Path> directories;
  for (Path rest = group.relative_path(); !rest.empty(); rest = rest.parent_path()) {
    directories.push_back(mount / rest);
  }
  directories.push_back(mount);
  return directories;
}

}  // namespace

CgroupLimits ReadCgroupLimits(const Path& root) {
  CgroupLimits limits;
  const Path mount = root / "sys/fs/cgroup";
  const std::string groups = ReadFile(root / "proc/self/cgroup", 64 * kKiB).value_or("");
  // Each line is "id:controllers:path". Version 2 names no controller.
  for (std::string_view lines = groups; !lines.empty();) {
    std::string_view group = TakeUntil(lines, '\n');
    TakeUntil(group, ':');
    const std::vector<std::string> controllers = SplitList(TakeUntil(group, ':'));
    if (controllers.empty()) {
      for (const Path& directory : Ancestry(mount, group)) {
        LowerTo(limits.memory_bytes, ParseLimit(ReadControl(directory / "memory.max")));
        const std::string bandwidth = ReadControl(directory / "cpu.max");
        std::string_view period = bandwidth;
        const std::string_view quota = TakeUntil(period, ' ');
        LowerTo(limits.cpus, CpusOf(quota, period));
      }
    }
    if (std::ranges::count(controllers, "memory") > 0) {
      for (const Path& directory : Ancestry(mount / "memory", group)) {
        LowerTo(limits.memory_bytes, ParseLimit(ReadControl(directory / "memory.limit_in_bytes")));
      }
      limits.memory_excludes_sockets = limits.memory_bytes.has_value();
    }
    if (std::ranges::count(controllers, "cpu") > 0) {
      for (const Path& directory : Ancestry(mount / "cpu", group)) {
        LowerTo(limits.cpus, CpusOf(ReadControl(directory / "cpu.cfs_quota_us"),
                                    ReadControl(directory / "cpu.cfs_period_us")));
      }
    }
  }
  return limits;
}

}  // namespace culvert::config
