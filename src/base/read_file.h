#pragma once

#include <cstddef>
#include <string>

#include "base/error.h"

namespace culvert {

// The whole file. A failure names the path and keeps the errno.
[[nodiscard]] Result<std::string> ReadFile(const std::string& path, std::size_t max_bytes);

}  // namespace culvert
