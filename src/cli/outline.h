// Shows a JSON answer to a person.
#pragma once

#include <string>
#include <string_view>

#include "base/error.h"

namespace culvert::app {

// As indented "name: value" lines, with a table for each list of flat objects. What is empty is
// left out, and no control character gets through to the terminal.
[[nodiscard]] Result<std::string> Outline(std::string_view json);

}  // namespace culvert::app
