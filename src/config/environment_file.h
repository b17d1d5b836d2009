// A file of variables, such as /etc/culvert/culvert.env, as systemd reads it and as people type it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace culvert::config {

struct Assignment {
  std::string name;
  std::string value;
  std::size_t line = 0;
};

struct EnvironmentFile {
  // These are the good lines, in order, whatever is wrong with the others.
  std::vector<Assignment> assignments;
  // Each begins "line N: ". None quotes a value, which may be a token.
  std::vector<std::string> errors;
};

// Beyond the syntax of systemd's EnvironmentFile=, this takes a byte-order mark, `export`, names in
// lower case, no-break spaces, and a comment after a value. Nothing is expanded.
[[nodiscard]] EnvironmentFile ParseEnvironmentFile(std::string_view text);
// Fails only if the file cannot be read, and keeps the errno.
[[nodiscard]] Result<EnvironmentFile> ReadEnvironmentFile(const std::string& path);

}  // namespace culvert::config
