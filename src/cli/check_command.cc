// `culvert check`.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iterator>

#include "admin/views/json.h"
#include "app/process/confinement.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/checks.h"
#include "cli/commands.h"

namespace culvert::app {
namespace {

std::string_view ResultName(const Finding& finding) {
  constexpr std::array<std::string_view, 3> kNames = {"ok", "warning", "fault"};
  return kNames[static_cast<std::size_t>(finding.result)];
}

std::vector<Finding> CheckEverything() {
  Environment env = Environment::OfProcess();
  const Settings settings = ReadSettings(env);
  // What follows must succeed with no more privileges than the proxy keeps.
  if (const Result<> confined = Confine(settings); !confined) {
    env.AddFault(confined.error().message);
  }
  std::vector<Finding> findings = CheckConfiguration(env, settings);
  std::ranges::move(CheckMachine(settings), std::back_inserter(findings));
  return findings;
}

void PrintFindings(const std::vector<Finding>& findings) {
  for (const Finding& finding : findings) {
    fmt::print("{:9}{}: {}\n", ResultName(finding), finding.subject, Printable(finding.detail));
    if (!finding.remedy.empty()) fmt::print("{:9}remedy: {}\n", "", finding.remedy);
  }
}

void PrintFindingsAsJson(const std::vector<Finding>& findings, bool ok) {
  Json rows = Json::array();
  for (const Finding& finding : findings) {
    rows.push_back({{"subject", finding.subject},
                    {"result", ResultName(finding)},
                    {"detail", finding.detail},
                    {"remedy", finding.remedy}});
  }
  fmt::print("{}\n", ToText({{"ok", ok}, {"checks", rows}}));
}

}  // namespace

int CheckCommand(Arguments arguments) {
  const Result<Invocation> invocation = ParseArguments(arguments, {.max_words = 1});
  if (!invocation) return PrintError(invocation.error().message);
  const std::vector<Finding> findings =
      invocation->words.empty() ? CheckEverything()
                                : std::vector{CheckLocalFile(std::string(invocation->words[0]))};
  const bool ok = std::ranges::count(findings, Finding::Result::kFault, &Finding::result) == 0;
  if (invocation->json) {
    PrintFindingsAsJson(findings, ok);
  } else {
    PrintFindings(findings);
  }
  return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace culvert::app
