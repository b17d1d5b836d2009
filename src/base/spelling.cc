#include "base/spelling.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"

namespace culvert {
namespace {

// This is longer than any name of ours, and bounds the quadratic comparison.
constexpr std::size_t kMaxSpellingBytes = 128;

// Computes the optimal string alignment distance, keeping the last three rows of its table.
std::size_t CountEdits(std::string_view from, std::string_view to) {
  std::vector<std::size_t> older(to.size() + 1);
  std::vector<std::size_t> above(to.size() + 1);
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= from.size(); ++i) {
    std::swap(older, above);
    std::swap(above, row);
    row[0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t replacement = from[i - 1] == to[j - 1] ? 0 : 1;
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + replacement});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::optional<Spelling> NearestSpelling(std::string_view typed,
                                        std::span<const std::string_view> candidates) {
  const std::string lower = ToLower(typed.substr(0, kMaxSpellingBytes));
  std::optional<Spelling> nearest;
  for (const std::string_view candidate : candidates) {
    const std::size_t edits = CountEdits(lower, ToLower(candidate));
    if (!nearest || edits < nearest->edits) nearest = Spelling{.text = candidate, .edits = edits};
  }
  return nearest;
}

}  // namespace culvert
