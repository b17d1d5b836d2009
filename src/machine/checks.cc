#include "machine/checks.h"

#include <fmt/ranges.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <utility>

#include "base/text.h"
#include "config/values.h"
#include "hbone/replay_check.h"
#include "inpod/socket_option.h"
#include "io/engine.h"
#include "machine/redirection.h"

namespace culvert::machine {
namespace {

constexpr std::pair<std::uint64_t, std::uint64_t> kOldestKernel = {5, 10};
// A plaintext connection takes two descriptors. This is enough for a node of ordinary size.
constexpr rlim_t kAmpleDescriptors = 65536;

Finding CheckKernel() {
  utsname system{};
  ::uname(&system);
  const std::string release = std::data(system.release);
  std::string_view rest = release;
  const std::uint64_t major = config::ParseNumber(TakeUntil(rest, '.'), 0, UINT16_MAX).value_or(0);
  const std::uint64_t minor =
      config::ParseNumber(rest.substr(0, rest.find_first_not_of("0123456789")), 0, UINT16_MAX)
          .value_or(0);
  if (std::pair(major, minor) >= kOldestKernel) return {"kernel", Outcome::kOk, release};
  return {"kernel", Outcome::kWarning, release + " is older than culvert is made for",
          fmt::format("use Linux {}.{} or later", kOldestKernel.first, kOldestKernel.second)};
}

Finding CheckEngine(std::optional<io::EngineKind> forced) {
  const io::EngineKind kind = forced.value_or(io::EngineKind::kIoUring);
  return FindingOf(
      std::string(io::EngineName(kind)), io::MakeEngine(kind), "works",
      forced ? Outcome::kFault : Outcome::kWarning,
      "allow its calls in the seccomp profile and in the sysctl kernel.io_uring_disabled; "
      "until then CULVERT_IO_ENGINE=auto serves the same traffic on epoll");
}

Finding CheckSessionReplay(const config::Settings& settings) {
  const Result<std::string> library = hbone::CheckReplay();
  return FindingOf(
      "session replay", library, "works on " + library.value_or(""),
      settings.handover_directory.empty() ? Outcome::kWarning : Outcome::kFault,
      "use a version of nghttp2 that docs/upgrades.md lists, or set CULVERT_HANDOVER=off "
      "and let upgrades drain");
}

Finding CheckDescriptorLimit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const std::string detail = fmt::format("the hard limit is {}", limit.rlim_max);
  if (limit.rlim_max >= kAmpleDescriptors) return {"open files", Outcome::kOk, detail};
  return {"open files", Outcome::kWarning, detail + ", and a connection takes up to two",
          fmt::format("raise LimitNOFILE of the service or of the container runtime to {} or more",
                      kAmpleDescriptors)};
}

Finding CheckCapabilities(const config::PodSettings& pods) {
  const std::string remedy =
      "run as root with NET_ADMIN, NET_RAW and, unless PROXY_MODE=dedicated, SYS_ADMIN";
  if (!pods.dedicated) {
    return FindingOf("capabilities", inpod::CheckPrivileges(pods.mark),
                     "may enter namespaces and mark packets", Outcome::kFault, remedy);
  }
  return FindingOf("capabilities", inpod::Pod({}, {}, pods.mark).Socket(Family::kV4, SOCK_STREAM),
                   "enough for dedicated mode", Outcome::kFault, remedy);
}

Finding CheckOriginalSource(inpod::OriginalSource wanted) {
  const Result<UniqueFd> fd = inpod::Pod({}).Socket(Family::kV4, SOCK_STREAM);
  const Result<> set = fd ? inpod::SetOptions(fd->get(), {inpod::Transparent(Family::kV4)})
                          : std::unexpected(fd.error());
  return FindingOf("original source", set, "servers will see their clients' addresses",
                   wanted == inpod::OriginalSource::kRequired ? Outcome::kFault : Outcome::kWarning,
                   "grant NET_ADMIN or NET_RAW, or set ENABLE_ORIG_SRC=false");
}

void CheckRedirection(std::vector<Finding>& findings) {
  const Result<Report> report = Inspect();
  if (!report) {
    findings.push_back(
        {"redirection", Outcome::kWarning, report.error().message, "run this as root"});
    return;
  }
  if (!report->installed) {
    findings.push_back({"redirection", Outcome::kWarning,
                        "none is installed, so only other rules can send traffic to the proxy",
                        "systemctl start culvert, or culvert redirect install"});
    return;
  }
  for (const std::string& fault : report->faults) {
    findings.push_back({"redirection", Outcome::kFault, fault, "culvert redirect repair"});
  }
  if (report->faults.empty()) findings.push_back({"redirection", Outcome::kOk, "in place"});
  const auto listed = [](const auto& items) {
    return items.empty() ? "none" : fmt::format("{}", fmt::join(items, ", "));
  };
  const Exclusions& excluded = report->exclusions;
  findings.push_back({"exclusions", Outcome::kOk,
                      fmt::format("inbound ports {}; outbound ports {}; addresses {}",
                                  listed(excluded.inbound_ports), listed(excluded.outbound_ports),
                                  listed(excluded.destinations))});
  if (auto warning = SshWarning(excluded)) {
    findings.push_back(
        {"exclusions", Outcome::kWarning, std::move(*warning),
         "unless that is meant, add it to --exclude-inbound-ports in REDIRECT_OPTIONS"});
  }
}

}  // namespace

std::vector<Finding> CheckMachine(const config::Settings& settings) {
  const inpod::ListenerOptions& listeners = settings.pods.listeners;
  std::vector<Finding> findings = {CheckKernel(), CheckEngine(settings.proxy.engine),
                                   CheckDescriptorLimit(), CheckCapabilities(settings.pods),
                                   CheckSessionReplay(settings)};
  if (listeners.original_source != inpod::OriginalSource::kOff) {
    findings.push_back(CheckOriginalSource(listeners.original_source));
  }
  if (listeners.ipv6) {
    findings.push_back(FindingOf("IPv6", inpod::Pod({}).Socket(Family::kV6, SOCK_STREAM),
                                 "available", Outcome::kWarning,
                                 "enable it in the kernel, or set IPV6_ENABLED=false"));
  }
  if (settings.pods.dedicated && settings.pods.mark != 0) CheckRedirection(findings);
  return findings;
}

}  // namespace culvert::machine
