// `culvert proxy`.

#include <sys/resource.h>

#include <cerrno>
#include <cstdlib>
#include <utility>

#include "app/application.h"
#include "app/control_thread.h"
#include "app/process/confinement.h"
#include "app/succession.h"
#include "base/log.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "identity/wiping_allocator.h"

namespace culvert::app {
namespace {

void RaiseDescriptorLimit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    if (::setrlimit(RLIMIT_NOFILE, &limit) == 0) return;
  }
  log::Warn(log::kApp, "cannot raise the limit on open files: {}", ErrnoText(errno));
}

// On standard error, which no log filter silences.
int RefuseToStart(const std::vector<std::string>& faults) {
  log::Flush();
  for (const std::string& fault : faults) PrintError(fault);
  return EXIT_FAILURE;
}

void LogStart(const Settings& settings) {
  const auto& xds = settings.mesh_source.xds;
  log::Info(log::kApp, "culvert {} starting in {} mode; workers: {}; xDS: {}", CULVERT_VERSION,
            settings.pods.dedicated ? "dedicated" : "shared", settings.proxy.worker_count,
            xds ? xds->server.ToString() : "off");
}

}  // namespace

// Istio's chart passes "ztunnel", and other launchers add words of their own.
int ProxyCommand(Arguments /*arguments*/) { return RunProxy(nullptr); }

int RunProxy(std::function<void()> on_ready) {
  HoldStopSignals();
  const bool wiping = identity::WipeWhatOpenSslFrees();
  Environment env = Environment::OfProcess();
  Settings settings = ReadSettings(env);
  if (const Result<> confined = Confine(settings); !confined) {
    env.AddFault(confined.error().message);
  }
  log::SetFormat(settings.log_format);
  log::SetFilter(settings.log_filter);
  for (const std::string& warning : env.Warnings()) log::Warn(log::kApp, "{}", warning);
  if (!env.faults().empty()) return RefuseToStart(env.faults());

  LogStart(settings);
  if (!wiping) log::Warn(log::kApp, "a library used OpenSSL first: freed keys may not be wiped");
  RaiseDescriptorLimit();
  if (const Result<> safe = VerifyHandoverSupport(settings); !safe) {
    return RefuseToStart({safe.error().message});
  }
  const Result<> ran = Application(std::move(settings), std::move(on_ready)).Run();
  return ran ? EXIT_SUCCESS : RefuseToStart({ran.error().message});
}

}  // namespace culvert::app
