#include "cli/configuration_checks.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <iterator>
#include <utility>

#include "base/bytes.h"
#include "base/read_file.h"
#include "cli/certificate_checks.h"
#include "cli/mesh_checks.h"

namespace culvert::cli {
namespace {

using machine::Finding;
using machine::FindingOf;
using machine::Outcome;

constexpr std::size_t kMaxSecretBytes = 1 * kMiB;

// The proxy starts without the roots and the token, and uses them once they appear.
void CheckSecrets(const std::string& peer, const control::ChannelOptions& channel,
                  std::vector<Finding>& findings) {
  if (const std::optional<std::string> path = control::RootsPath(channel.roots)) {
    findings.push_back(FindingOf(peer + "_ROOT_CA", ReadFile(*path, kMaxSecretBytes), *path,
                                 Outcome::kWarning,
                                 "mount istiod's root certificate there, or set the variable"));
  }
  // A value that is not a path may be the token itself, and must not be shown.
  const bool is_path = channel.token.starts_with('/') || channel.token.starts_with("./");
  if (is_path && std::ranges::count(findings, "AUTH_TOKEN", &Finding::subject) == 0) {
    findings.push_back(FindingOf(
        "AUTH_TOKEN", ReadFile(channel.token, kMaxSecretBytes), channel.token, Outcome::kWarning,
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
  return FindingOf(std::move(subject), found, path, Outcome::kWarning, std::move(remedy));
}

void CheckCertificateSource(const config::Settings& all, std::vector<Finding>& findings) {
  for (Finding& finding : CheckCertificateFiles(all)) findings.push_back(std::move(finding));
  const config::CertificateSettings& settings = all.certificates;
  if (settings.source == config::CertificateSource::kSpire) {
    findings.push_back(CheckSocket("SPIRE agent", settings.spire_socket,
                                   "run the agent, or correct CULVERT_SPIRE_SOCKET"));
  } else if (settings.source == config::CertificateSource::kIstio) {
    CheckSecrets("CA", settings.ca, findings);
  }
}

}  // namespace

std::vector<Finding> CheckConfiguration(const config::Environment& env,
                                        const config::Settings& settings) {
  std::vector<Finding> findings;
  for (const std::string& fault : env.faults()) {
    findings.push_back({"settings", Outcome::kFault, fault,
                        "correct or unset it; docs/configuration.md lists the values"});
  }
  for (const std::string& warning : env.Warnings()) {
    findings.push_back({"settings", Outcome::kWarning, warning, "rename it, or remove it"});
  }
  if (findings.empty()) {
    findings.push_back(
        {"settings", Outcome::kOk, env.file().empty() ? "valid" : env.file() + " is valid"});
  }

  const config::MeshSourceSettings& source = settings.mesh_source;
  std::ranges::move(CheckLocalConfig(source), std::back_inserter(findings));
  if (source.xds) CheckSecrets("XDS", *source.xds, findings);
  CheckCertificateSource(settings, findings);
  if (!settings.pods.dedicated) {
    findings.push_back(CheckSocket(
        "node agent", settings.pods.agent_socket,
        "run Istio's CNI agent in ambient mode and mount its directory, or set INPOD_UDS"));
  }
  return findings;
}

}  // namespace culvert::cli
