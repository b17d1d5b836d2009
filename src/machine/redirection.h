// Installs, repairs and removes what sends a machine's traffic through a dedicated proxy. Each of
// these can be repeated, and they take turns across processes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "machine/plan.h"
#include "machine/report.h"
#include "machine/step.h"

namespace culvert::machine {

struct Change {
  std::vector<Step> steps;
  std::vector<std::string> losses;   // These parts of an installed redirection were missing.
  std::vector<std::string> cut;      // These connections predated the rules.
  std::vector<std::string> guarded;  // These faults of the guards were mended.
  std::vector<std::string> warnings;
  Result<> outcome;  // It fails if the redirection is still not as it should be.
};

enum class Mode : bool { kApply, kDryRun };

// A running proxy's part of the stored plan stays, whatever `plan` says.
[[nodiscard]] Change Install(Plan plan, Mode mode);
// Brings the kernel back to the stored plan, if there is one. `proxy` replaces its part of that.
[[nodiscard]] Change Repair(const std::optional<ProxyPart>& proxy, Mode mode);
[[nodiscard]] Change Remove(Mode mode);

// Says so if a port on which sshd listens is not excluded.
[[nodiscard]] std::optional<std::string> SshWarning(const Exclusions& excluded);

// Describes the redirection, and changes nothing.
[[nodiscard]] Result<Report> Inspect();

}  // namespace culvert::machine
