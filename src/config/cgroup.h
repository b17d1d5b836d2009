// The limits that control groups, version 1 or 2, put on this process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace culvert::config {

// Each is the lowest limit on the process's cgroup and its ancestors, or unset if they have none.
struct CgroupLimits {
  std::optional<std::uint64_t> memory_bytes;
  bool memory_excludes_sockets = false;  // Version 1 keeps the kernel's TCP buffers apart.
  std::optional<std::uint64_t> cpus;     // The quota, rounded up to whole CPUs.
};

// `root` is the directory that holds /proc and /sys.
[[nodiscard]] CgroupLimits ReadCgroupLimits(const std::filesystem::path& root = "/");

}  // namespace culvert::config
