// `culvert redirect`.

#include <fmt/ranges.h>

#include <cstdlib>
#include <tuple>

#include "admin/views/json.h"
#include "cli/commands.h"
#include "machine/kernel_state.h"
#include "machine/redirection.h"

namespace culvert::cli {
namespace {

std::string QuotedForShell(const std::string& word) {
  constexpr std::string_view kPlain = "abcdefghijklmnopqrstuvwxyz0123456789-/._";
  if (word.find_first_not_of(kPlain) == std::string::npos) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

void PrintStepsAsShell(const std::vector<machine::Step>& steps) {
  for (machine::Step step : steps) {
    for (std::string& word : step.command) word = QuotedForShell(word);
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

void PrintNote(std::string_view text) { std::ignore = PrintError(text); }

// A mistake in the settings keeps the proxy from starting. It must not keep the machine open too.
machine::Change InstallDespiteMistakes(const machine::ExclusionOptions& options,
                                       machine::Mode mode) {
  config::Environment env = config::Environment::OfMachine();
  const config::Settings settings = config::ReadSettings(env);
  const std::optional<machine::Plan> stored = machine::ReadStoredPlan().value_or(std::nullopt);
  const machine::Plan plan = machine::ReadPlan(env, settings, options, machine::SshPorts(), stored);
  for (const std::string& fault : env.faults()) PrintNote(fault);
  if (!env.faults().empty()) {
    PrintNote("the rules go in all the same; `culvert redirect remove` takes them out");
  }
  return machine::Install(plan, mode);
}

machine::Change Perform(const RedirectCommand& command) {
  const auto mode = command.dry_run ? machine::Mode::kDryRun : machine::Mode::kApply;
  switch (command.action) {
    case RedirectCommand::Action::kInstall:
      return InstallDespiteMistakes(command.exclusions, mode);
    case RedirectCommand::Action::kRepair:
      return machine::Repair(std::nullopt, mode);
    case RedirectCommand::Action::kRemove:
      return machine::Remove(mode);
  }
  std::unreachable();
}

}  // namespace

int Run(const RedirectCommand& command) {
  const machine::Change change = Perform(command);
  for (const std::string& loss : change.losses) PrintNote("found that " + loss);
  for (const std::string& ends : change.cut) PrintNote("cut the unprotected connection " + ends);
  for (const std::string& warning : change.warnings) PrintNote(warning);
  if (!change.outcome) return PrintError(change.outcome.error().message);
  if (command.json) {
    PrintStepsAsJson(change.steps);
  } else if (command.dry_run) {
    PrintStepsAsShell(change.steps);
  }
  return EXIT_SUCCESS;
}

}  // namespace culvert::cli
