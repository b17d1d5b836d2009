// `culvert proxy`.

#include <sys/resource.h>

#include <cerrno>
#include <cstdlib>
#include <utility>

#include "app/application.h"
#include "app/control_thread.h"
#include "app/handover_coordinator.h"
#include "app/process/confinement.h"
#include "base/log.h"
#include "cli/commands.h"
#include "identity/wiping_allocator.h"

namespace culvert::cli {
namespace {

void RaiseDescriptorLimit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    if (::setrlimit(RLIMIT_NOFILE, &limit) == 0) return;
  }
  log::Warn(log::kApp, "cannot raise the limit on open files: {}", ErrnoText(errno));
}

// The faults go to standard error, which no log filter silences.
int FailToStart(const std::vector<std::string>& faults) {
  log::Flush();
  for (const std::string& fault : faults) PrintError(fault);
  return EXIT_FAILURE;
}

void LogStart(const config::Settings& settings) {
  const auto& xds = settings.mesh_source.xds;
  log::Info(log::kApp, "culvert {} starting in {} mode; workers: {}; xDS: {}", CULVERT_VERSION,
            settings.pods.dedicated ? "dedicated" : "shared", settings.proxy.worker_count,
            xds ? xds->server.ToString() : "off");
}

}  // namespace

int Run(const ProxyCommand& command) {
  app::HoldStopSignals();
  const bool wiping = identity::WipeWhatOpenSslFrees();
  config::Environment env = config::Environment::OfProcess();
  config::Settings settings = config::ReadSettings(env);
  if (const Result<> confined = app::Confine(settings); !confined) {
    env.AddFault(confined.error().message);
  }
  log::SetFormat(settings.log_format);
  log::SetFilter(settings.log_filter);
  for (const std::string& warning : env.Warnings()) log::Warn(log::kApp, "{}", warning);
  if (!env.faults().empty()) return FailToStart(env.faults());

  LogStart(settings);
  if (!wiping) log::Warn(log::kApp, "a library used OpenSSL first: freed keys may not be wiped");
  RaiseDescriptorLimit();
  if (const Result<> safe = app::VerifyHandoverSupport(settings); !safe) {
    return FailToStart({safe.error().message});
  }
  const Result<> ran = app::Application(std::move(settings), command.on_ready).Run();
  return ran ? EXIT_SUCCESS : FailToStart({ran.error().message});
}

}  // namespace culvert::cli
