// How much memory the pods' connections may hold together.
#pragma once

#include <cstdint>
#include <filesystem>

#include "config/environment.h"

namespace culvert::app {

// The lowest limit on this process's cgroup and those above it, or else the machine's memory.
// `root` is where /proc and /sys are found.
[[nodiscard]] std::uint64_t DetectMemory(const std::filesystem::path& root = "/");

// In bytes.
[[nodiscard]] std::uint64_t ReadMemoryBudget(Environment& env, std::uint64_t detected_bytes);

}  // namespace culvert::app
