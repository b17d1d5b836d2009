// YAML as a plain tree of bounded size, in which every node knows its line.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace culvert::xds::yaml {

struct Node {
  enum class Kind : std::uint8_t { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  bool aliased = false;  // An alias names this node.
  int line = 1;
  std::string tag;   // "Exact" for `!Exact`; empty if it has none of the file's own.
  std::string text;  // A scalar's text, without white space at either end.
  // A list's items, or a map's keys and values in turn. An alias shares the node that it names,
  // and a merge key has been replaced by the pairs that it brings.
  std::vector<std::shared_ptr<const Node>> children;
};

// Returns the one document in `text`, or a null node if there is none. An error begins "line N: ",
// unless the text is too large to look at.
[[nodiscard]] Result<std::shared_ptr<const Node>> Parse(std::string_view text);

template <typename... Args>
[[nodiscard]] std::unexpected<Error> FailAt(const Node& node, fmt::format_string<Args...> format,
                                            Args&&... args) {
  return Fail("line {}: {}", node.line, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace culvert::xds::yaml
