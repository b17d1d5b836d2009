#include <string_view>
#include <vector>

#include "app/process/crash_report.h"
#include "base/signal_stack.h"
#include "cli/commands.h"

int main(int argc, char** argv) {
  const culvert::SignalStack signal_stack;
  culvert::app::ReportCrashes();
  const std::vector<std::string_view> arguments(argv + 1, argv + argc);
  return culvert::app::RunCommandLine(arguments);
}
