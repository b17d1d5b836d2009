// Finds what someone probably meant to type.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

namespace culvert {

struct Spelling {
  std::string_view text;
  // This many characters must be inserted, deleted, replaced or swapped with a neighbour. Case is
  // ignored.
  std::size_t edits = 0;
};

// Returns the candidate nearest to `typed`, however far that is. The first wins a tie. The result
// is empty only if there are no candidates.
[[nodiscard]] std::optional<Spelling> NearestSpelling(std::string_view typed,
                                                      std::span<const std::string_view> candidates);

}  // namespace culvert
