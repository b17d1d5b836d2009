// `culvert check`.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iterator>

#include "admin/views/json.h"
#include "app/process/confinement.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/configuration_checks.h"
#include "cli/machine_settings.h"
#include "cli/mesh_checks.h"
#include "machine/checks.h"

namespace culvert::cli {
namespace {

using machine::Finding;

std::string_view OutcomeName(const Finding& finding) {
  constexpr std::array<std::string_view, 3> kNames = {"ok", "warning", "fault"};
  return kNames[static_cast<std::size_t>(finding.outcome)];
}

std::vector<Finding> CheckEverything() {
  config::Environment env = config::Environment::OfMachine();
  if (env.file_unreadable()) {
    // Anything else would be a check of the defaults, which this machine does not run with.
    return {{"settings", machine::Outcome::kFault, env.faults().front(), "run this as root"}};
  }
  const config::Settings settings = ReadMachineSettings(env);
  // The checks must succeed with no more privileges than the proxy keeps.
  if (const Result<> confined = app::Confine(settings); !confined) {
    env.AddFault(confined.error().message);
  }
  std::vector<Finding> findings = CheckConfiguration(env, settings);
  std::ranges::move(machine::CheckMachine(settings), std::back_inserter(findings));
  return findings;
}

// A file that is to replace this machine's gets the verdict that the proxy would give it.
std::vector<Finding> CheckFile(const std::string& path) {
  config::Environment env = config::Environment::OfMachine();
  config::MeshSourceSettings source = config::ReadSettings(env).mesh_source;
  if (!source.local_text && source.local_path.empty()) source = {};
  source.local_text.reset();
  source.local_path = path;
  return CheckLocalConfig(source);
}

void PrintFindings(const std::vector<Finding>& findings) {
  for (const Finding& finding : findings) {
    fmt::print("{:9}{}: {}\n", OutcomeName(finding), finding.subject, Printable(finding.detail));
    if (!finding.remedy.empty()) fmt::print("{:9}remedy: {}\n", "", finding.remedy);
  }
}

void PrintFindingsAsJson(const std::vector<Finding>& findings, bool ok) {
  admin::Json rows = admin::Json::array();
  for (const Finding& finding : findings) {
    rows.push_back({{"subject", finding.subject},
                    {"result", OutcomeName(finding)},
                    {"detail", finding.detail},
                    {"remedy", finding.remedy}});
  }
  fmt::print("{}\n", admin::ToText({{"ok", ok}, {"checks", rows}}));
}

}  // namespace

int Run(const CheckCommand& command) {
  const std::vector<Finding> findings = command.file ? CheckFile(*command.file) : CheckEverything();
  const bool ok = std::ranges::count(findings, machine::Outcome::kFault, &Finding::outcome) == 0;
  if (command.json) {
    PrintFindingsAsJson(findings, ok);
  } else {
    PrintFindings(findings);
  }
  return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace culvert::cli
