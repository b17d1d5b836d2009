// Finds what someone probably meant to type.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

namespace culvert {

struct Spelling {
  std::string_view text;
  // Characters to insert, delete, replace or swap with a neighbour. Case is ignored.
  std::size_t edits = 0;
};

// The candidate nearest to `typed`, however far that is; the first of equals. Empty only if there
// are no candidates.
[[nodiscard]] std::optional<Spelling> NearestSpelling(std::string_view typed,
                                                      std::span<const std::string_view> candidates);

}  // namespace culvert
