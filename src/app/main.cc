#include <cstdlib>
#include <exception>
#include <string_view>
#include <vector>

#include "app/commands.h"
#include "base/log.h"

int main(int argc, char** argv) {
  // The last lines before a crash are the ones that explain it.
  static const std::terminate_handler kReport = std::get_terminate();
  std::set_terminate([] {
    culvert::log::Flush();
    kReport();
    std::abort();
  });
  const std::vector<std::string_view> arguments(argv + 1, argv + argc);
  return culvert::app::RunCommandLine(arguments);
}
