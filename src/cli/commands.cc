// `culvert version`, `culvert help`, and the way in which every command reports a failure.

#include "cli/commands.h"

#include <cstdio>
#include <cstdlib>

#include "base/text.h"
#include "config/environment.h"

namespace culvert::cli {

int Run(const VersionCommand& command) {
  std::string istio = "unknown";
  config::Environment::OfProcess().Read("ISTIO_META_ISTIO_VERSION", istio);
  if (!command.json) {
    fmt::print("culvert {} (Istio {})\n", CULVERT_VERSION, Printable(istio));
    return EXIT_SUCCESS;
  }
  std::string escaped;
  AppendEscaped(escaped, istio, Escaping::kJson);
  fmt::print("{{\"version\": \"{}\", \"istioVersion\": \"{}\"}}\n", CULVERT_VERSION, escaped);
  return EXIT_SUCCESS;
}

int Run(const HelpCommand& command) {
  fmt::print("{}", command.text);
  return EXIT_SUCCESS;
}

int PrintError(std::string_view message) {
  fmt::print(stderr, "culvert: {}\n", Printable(message));
  return EXIT_FAILURE;
}

}  // namespace culvert::cli
