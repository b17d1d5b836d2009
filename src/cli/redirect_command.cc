// `culvert redirect`.

#include <fmt/ranges.h>

#include <cstdlib>

#include "admin/views/json.h"
#include "cli/commands.h"

namespace culvert::cli {
namespace {

// No word holds a single quote: each is a constant, a number or a parsed address.
void PrintStepsAsShell(const std::vector<machine::Step>& steps) {
  for (machine::Step step : steps) {
    for (std::string& word : step.command) {
      if (word.contains(' ')) word = fmt::format("'{}'", word);
    }
    fmt::print("{}{}\n", fmt::join(step.command, " "), step.may_fail ? " || true" : "");
  }
}

void PrintStepsAsJson(const std::vector<machine::Step>& steps) {
  admin::Json rows = admin::Json::array();
  for (const machine::Step& step : steps) {
    rows.push_back({{"command", step.command}, {"mayFail", step.may_fail}});
  }
  fmt::print("{}\n", admin::ToText(rows));
}

}  // namespace

int Run(const RedirectCommand& command) {
  config::Environment env = config::Environment::OfProcess();
  const Result<std::vector<machine::Step>> steps =
      command.install ? machine::InstallationSteps(env, command.exclusions)
                      : machine::RemovalSteps();
  if (!steps) return PrintError(steps.error().message);
  if (!command.dry_run) {
    if (const Result<> ran = machine::RunSteps(*steps); !ran)
      return PrintError(ran.error().message);
  }
  if (command.json) {
    PrintStepsAsJson(*steps);
  } else if (command.dry_run) {
    PrintStepsAsShell(*steps);
  }
  return EXIT_SUCCESS;
}

}  // namespace culvert::cli
