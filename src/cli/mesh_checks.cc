#include "cli/mesh_checks.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "cli/local_mesh.h"

namespace culvert::cli {
namespace {

using machine::Finding;
using machine::Outcome;

constexpr std::size_t kMaxNamedWorkloads = 20;

// A certificate of the mesh is all that a client needs where there is no policy, and in plaintext
// it needs not even that.
Finding CheckPolicyCoverage(const mesh::Snapshot& mesh) {
  std::vector<std::string> open;
  mesh.ForEachWorkload([&](const mesh::Workload& workload) {
    if (workload.protocol == mesh::TunnelProtocol::kHbone &&
        admin::EnforcedPolicies(mesh, workload).empty()) {
      open.push_back(workload.name.empty() ? workload.uid
                                           : fmt::format("{}/{}", workload.ns, workload.name));
    }
  });
  if (open.empty()) return {"policies", Outcome::kOk, "every workload with a proxy has one"};
  std::ranges::sort(open);
  const std::size_t named = std::min(open.size(), kMaxNamedWorkloads);
  return {"policies", Outcome::kWarning,
          fmt::format("no policy applies to {}{}: every port is open to anyone who can reach it",
                      fmt::join(std::span(open).first(named), ", "),
                      named < open.size() ? fmt::format(" and {} more", open.size() - named) : ""),
          "give each an Allow policy; one with `rules: []` admits nobody"};
}

Finding CheckOwnAddresses(const admin::MachineState& machine) {
  const std::vector<IpAddress> unlisted = admin::UnlistedAddresses(machine);
  if (unlisted.empty())
    return {"addresses", Outcome::kOk, "the workload lists all of this machine's"};
  return {"addresses", Outcome::kWarning,
          fmt::format("this machine also has {}, which other machines dial in plaintext",
                      fmt::join(unlisted, ", ")),
          "add those that other machines use to workloadIps, on every machine"};
}

}  // namespace

std::vector<Finding> CheckLocalConfig(const config::MeshSourceSettings& settings) {
  constexpr const char* kSubject = "local configuration";
  const LocalMesh local(settings);
  if (!local.state()) {
    if (settings.xds || !settings.dedicated) return {};
    return {{kSubject, Outcome::kFault, "there is none, and no control plane either",
             "set LOCAL_XDS_PATH, or XDS_ADDRESS"}};
  }
  if (!local.state()->error.empty()) {
    return {{kSubject, Outcome::kFault, local.state()->error,
             "correct the YAML; docs/local-config.md lists the keys"}};
  }
  const mesh::Snapshot& mesh = local.snapshot();
  std::vector<Finding> findings = {
      {kSubject, Outcome::kOk,
       fmt::format("{} workloads, {} services, {} policies", mesh.workload_count(),
                   mesh.service_count(), mesh.policy_count())}};
  for (const std::string& warning : local.state()->warnings) {
    findings.push_back({kSubject, Outcome::kWarning, warning, "correct it, unless it is meant"});
  }
  // A control plane may send further policies.
  if (!settings.xds) findings.push_back(CheckPolicyCoverage(mesh));
  if (const auto machine = local.InspectMachine(); machine && machine->workload != nullptr) {
    findings.push_back(CheckOwnAddresses(*machine));
  }
  return findings;
}

}  // namespace culvert::cli
