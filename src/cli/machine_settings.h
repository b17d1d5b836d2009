// The settings as the commands that describe a machine read them.
#pragma once

#include <tuple>

#include "config/settings.h"
#include "machine/options.h"

namespace culvert::cli {

// Afterwards `env` also has the faults of REDIRECT_OPTIONS, which the proxy does not read.
[[nodiscard]] inline config::Settings ReadMachineSettings(config::Environment& env) {
  config::Settings settings = config::ReadSettings(env);
  if (settings.pods.dedicated && env.Text("REDIRECT_OPTIONS")) {
    std::ignore = machine::ReadPlan(env, settings, {}, /*ssh_ports=*/{});
  }
  return settings;
}

}  // namespace culvert::cli
