// The options that the subcommands share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "cli/commands.h"

namespace culvert::app {

struct Syntax {
  std::size_t min_words = 0;
  std::size_t max_words = 0;
  bool admin_port = false;  // Whether it takes --admin-port.
};

struct Invocation {
  std::vector<std::string_view> words;
  bool json = false;
  std::optional<std::uint16_t> admin_port;
};

[[nodiscard]] Result<Invocation> ParseArguments(Arguments arguments, const Syntax& syntax);

// Prints "culvert: <message>" on standard error, and returns the exit status of a failure.
int PrintError(std::string_view message);

}  // namespace culvert::app
