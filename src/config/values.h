// The syntax of settings' values. An error says what was expected, and does not quote the value.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/time.h"

namespace culvert::config {

// Returns the index of `text` in `choices`, whatever its case, hyphens and underscores.
[[nodiscard]] Result<std::size_t> ParseChoice(std::string_view text,
                                              std::span<const std::string_view> choices);
[[nodiscard]] Result<bool> ParseBool(std::string_view text);
[[nodiscard]] Result<std::uint64_t> ParseNumber(std::string_view text, std::uint64_t min,
                                                std::uint64_t max);
// Parses a size such as "512Mi", "512 MiB" or "1.5GB". Units without the "i" are powers of 1,000.
[[nodiscard]] Result<std::uint64_t> ParseBytes(std::string_view text, std::uint64_t min,
                                               std::uint64_t max);
// Sums numbers with units, as in "1m30s" or "1.5 hours". A number with no unit is seconds.
[[nodiscard]] Result<Duration> ParseDuration(std::string_view text);
// Parses a positive Kubernetes quantity of CPUs, such as "1.5" or "500m", rounded up.
[[nodiscard]] Result<std::uint64_t> ParseCpuQuantity(std::string_view text);
// Returns the non-empty items of a comma list, trimmed.
[[nodiscard]] std::vector<std::string> SplitList(std::string_view text);

}  // namespace culvert::config
