#include "cli/checks.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "app/control_thread.h"
#include "base/read_file.h"
#include "base/text.h"
#include "config/values.h"
#include "hbone/replay_check.h"
#include "inpod/socket_option.h"
#include "io/engine.h"
#include "xds/local/config.h"

namespace culvert::app {
namespace {

using Outcome = Finding::Result;

constexpr std::pair<std::uint64_t, std::uint64_t> kOldestKernel = {5, 10};
// Two for each plaintext connection, on a node of ordinary size.
constexpr rlim_t kAmpleDescriptors = 65536;
constexpr std::size_t kMaxSecretBytes = 1 * kMiB;

template <typename T>
Finding Judge(std::string subject, const Result<T>& trial, std::string success, Outcome failure,
              std::string remedy) {
  if (trial) return {std::move(subject), Outcome::kOk, std::move(success)};
  return {std::move(subject), failure, trial.error().message, std::move(remedy)};
}

Finding JudgeLocal(const Result<xds::LocalConfig>& config) {
  const std::string summary =
      config ? fmt::format("{} workloads, {} services, {} policies", config->workloads.size(),
                           config->services.size(), config->policies.size())
             : "";
  return Judge("local configuration", config, summary, Outcome::kFault,
               "correct the YAML; docs/local-config.md lists the keys");
}

// The proxy starts without these, and uses them once they appear.
void CheckSecrets(const std::string& peer, const control::ChannelOptions& channel,
                  std::vector<Finding>& findings) {
  if (const std::optional<std::string> path = control::RootsPath(channel.roots)) {
    findings.push_back(Judge(peer + "_ROOT_CA", ReadFile(*path, kMaxSecretBytes), *path,
                             Outcome::kWarning,
                             "mount istiod's root certificate there, or set the variable"));
  }
  // Anything else may be the token itself, and must not be shown.
  const bool is_path = channel.token.starts_with('/') || channel.token.starts_with("./");
  if (is_path && std::ranges::count(findings, "AUTH_TOKEN", &Finding::subject) == 0) {
    findings.push_back(Judge("AUTH_TOKEN", ReadFile(channel.token, kMaxSecretBytes), channel.token,
                             Outcome::kWarning,
                             "mount a token for the audience istio-ca there, or set the variable"));
  }
}

Finding CheckSocket(std::string subject, const std::string& path, std::string remedy) {
  struct stat status{};
  Result<> found;
  if (::stat(path.c_str(), &status) < 0) {
    found = FailErrno(path, errno);
  } else if (!S_ISSOCK(status.st_mode)) {
    found = Fail("{} is not a socket", path);
  }
  return Judge(std::move(subject), found, path, Outcome::kWarning, std::move(remedy));
}

void CheckCertificateSource(const CertificateSettings& settings, std::vector<Finding>& findings) {
  if (settings.source == CertificateSource::kFiles) {
    ControlThread thread;
    findings.push_back(
        Judge("certificate files",
              identity::WatchPemFiles(thread.io(), settings.files, settings.request.tls_policy),
              settings.files.chain, Outcome::kFault,
              "give a chain whose leaf has a SPIFFE URI, that leaf's key and the roots, in PEM"));
  } else if (settings.source == CertificateSource::kSpire) {
    findings.push_back(CheckSocket("SPIRE agent", settings.spire_socket,
                                   "run the agent, or correct CULVERT_SPIRE_SOCKET"));
  } else {
    CheckSecrets("CA", settings.ca, findings);
  }
}

Finding CheckKernel() {
  utsname system{};
  ::uname(&system);
  const std::string release = std::data(system.release);
  std::string_view rest = release;
  const std::uint64_t major = ParseNumber(TakeUntil(rest, '.'), 0, UINT16_MAX).value_or(0);
  const std::uint64_t minor =
      ParseNumber(rest.substr(0, rest.find_first_not_of("0123456789")), 0, UINT16_MAX).value_or(0);
  if (std::pair(major, minor) >= kOldestKernel) return {"kernel", Outcome::kOk, release};
  return {"kernel", Outcome::kWarning, release + " is older than culvert is made for",
          fmt::format("use Linux {}.{} or later", kOldestKernel.first, kOldestKernel.second)};
}

Finding CheckEngine(std::optional<io::EngineKind> forced) {
  const io::EngineKind kind = forced.value_or(io::EngineKind::kIoUring);
  return Judge(std::string(io::EngineName(kind)), io::MakeEngine(kind), "works",
               forced ? Outcome::kFault : Outcome::kWarning,
               "allow its calls in the seccomp profile and in the sysctl kernel.io_uring_disabled; "
               "until then CULVERT_IO_ENGINE=auto serves the same traffic on epoll");
}

Finding CheckSessionReplay(const Settings& settings) {
  const Result<std::string> library = hbone::CheckReplay();
  return Judge("session replay", library, "works on " + library.value_or(""),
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

Finding CheckCapabilities(const PodSettings& pods) {
  const std::string remedy =
      "run as root with NET_ADMIN, NET_RAW and, unless PROXY_MODE=dedicated, SYS_ADMIN";
  if (!pods.dedicated) {
    return Judge("capabilities", inpod::CheckPrivileges(pods.mark),
                 "may enter namespaces and mark packets", Outcome::kFault, remedy);
  }
  return Judge("capabilities", inpod::Pod({}, {}, pods.mark).Socket(Family::kV4, SOCK_STREAM),
               "enough for dedicated mode", Outcome::kFault, remedy);
}

Finding CheckOriginalSource(inpod::OriginalSource wanted) {
  const Result<UniqueFd> fd = inpod::Pod({}).Socket(Family::kV4, SOCK_STREAM);
  const Result<> set = fd ? inpod::SetOptions(fd->get(), {inpod::Transparent(Family::kV4)})
                          : std::unexpected(fd.error());
  return Judge("original source", set, "servers will see their clients' addresses",
               wanted == inpod::OriginalSource::kRequired ? Outcome::kFault : Outcome::kWarning,
               "grant NET_ADMIN or NET_RAW, or set ENABLE_ORIG_SRC=false");
}

}  // namespace

Finding CheckLocalFile(const std::string& path) { return JudgeLocal(xds::ReadLocalConfig(path)); }

std::vector<Finding> CheckConfiguration(const Environment& env, const Settings& settings) {
  std::vector<Finding> findings;
  for (const std::string& fault : env.faults()) {
    findings.push_back({"settings", Outcome::kFault, fault,
                        "correct or unset it; docs/configuration.md lists the values"});
  }
  for (const std::string& warning : env.Warnings()) {
    findings.push_back({"settings", Outcome::kWarning, warning, "rename it, or unset it"});
  }
  if (findings.empty()) findings.push_back({"settings", Outcome::kOk, "valid"});

  const MeshSourceSettings& source = settings.mesh_source;
  if (source.local_text) findings.push_back(JudgeLocal(xds::ParseLocalConfig(*source.local_text)));
  if (!source.local_path.empty()) findings.push_back(CheckLocalFile(source.local_path));
  if (source.xds) CheckSecrets("XDS", *source.xds, findings);
  CheckCertificateSource(settings.certificates, findings);
  if (!settings.pods.dedicated) {
    findings.push_back(CheckSocket(
        "node agent", settings.pods.agent_socket,
        "run Istio's CNI agent in ambient mode and mount its directory, or set INPOD_UDS"));
  }
  return findings;
}

std::vector<Finding> CheckMachine(const Settings& settings) {
  const inpod::ListenerOptions& listeners = settings.pods.listeners;
  std::vector<Finding> findings = {CheckKernel(), CheckEngine(settings.proxy.engine),
                                   CheckDescriptorLimit(), CheckCapabilities(settings.pods),
                                   CheckSessionReplay(settings)};
  if (listeners.original_source != inpod::OriginalSource::kOff) {
    findings.push_back(CheckOriginalSource(listeners.original_source));
  }
  if (listeners.ipv6) {
    findings.push_back(Judge("IPv6", inpod::Pod({}).Socket(Family::kV6, SOCK_STREAM), "available",
                             Outcome::kWarning,
                             "enable it in the kernel, or set IPV6_ENABLED=false"));
  }
  return findings;
}

}  // namespace culvert::app
