#include "cli/arguments.h"

#include <cstdio>
#include <cstdlib>

#include "base/address.h"
#include "base/text.h"

namespace culvert::app {

Result<Invocation> ParseArguments(Arguments arguments, const Syntax& syntax) {
  Invocation invocation;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    std::string_view value = argument;
    if (argument == "--json") {
      invocation.json = true;
    } else if (syntax.admin_port && TakeUntil(value, '=') == "--admin-port") {
      if (!argument.contains('=') && i + 1 < arguments.size()) value = arguments[++i];
      invocation.admin_port = ParsePort(value);
      if (!invocation.admin_port) return Fail("--admin-port \"{}\": expected a port", value);
    } else if (argument.starts_with('-')) {
      return Fail("unknown option \"{}\"; see --help", argument);
    } else if (invocation.words.size() == syntax.max_words) {
      return Fail("unexpected argument \"{}\"; see --help", argument);
    } else {
      invocation.words.push_back(argument);
    }
  }
  if (invocation.words.size() < syntax.min_words) return Fail("too few arguments; see --help");
  return invocation;
}

int PrintError(std::string_view message) {
  fmt::print(stderr, "culvert: {}\n", Printable(message));
  return EXIT_FAILURE;
}

}  // namespace culvert::app
