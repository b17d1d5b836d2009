#include <variant>

#include "app/process/crash_report.h"
#include "base/signal_stack.h"
#include "cli/command_line.h"

int main(int argc, char** argv) {
  namespace cli = culvert::cli;
  const culvert::SignalStack signal_stack;
  culvert::app::ReportCrashes();
  const culvert::Result<cli::Command> command = cli::ParseCommandLine({argv + 1, argv + argc});
  if (!command) return cli::PrintError(command.error().message);
  return std::visit([](const auto& parsed) { return cli::Run(parsed); }, *command);
}
