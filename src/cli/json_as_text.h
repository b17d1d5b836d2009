// Shows a JSON answer to a person.
#pragma once

#include <string>
#include <string_view>

#include "admin/views/json.h"
#include "base/error.h"

namespace culvert::cli {

// Parses an object, and drops what is nested too deeply to print.
[[nodiscard]] Result<admin::Json> ParseAnswer(std::string_view json);

// Returns indented "name: value" lines, with a table for each list of flat objects. Empty values
// are left out, and no control character gets through to the terminal.
[[nodiscard]] Result<std::string> JsonAsText(std::string_view json);

}  // namespace culvert::cli
