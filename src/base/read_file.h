// Reads a regular file to its end, whatever size it reports: files in /proc and /sys report none.
#pragma once

#include <cstddef>
#include <string>

#include "base/error.h"

namespace culvert {

// Returns the whole file, and leaves no other copy of it in memory, since it may hold a key. A
// failure names the path and keeps the errno.
[[nodiscard]] Result<std::string> ReadFile(const std::string& path, std::size_t max_bytes);

// Does the same, but cuts a longer file off at `max_bytes` instead of failing.
[[nodiscard]] Result<std::string> ReadFilePrefix(const std::string& path, std::size_t max_bytes);

}  // namespace culvert
