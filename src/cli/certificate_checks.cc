#include "cli/certificate_checks.h"

#include <memory>
#include <string>
#include <utility>

#include "base/time_text.h"
#include "cli/local_mesh.h"
#include "identity/own_certificate.h"
#include "identity/pem_files.h"
#include "identity/revocation_watch.h"

namespace culvert::cli {
namespace {

using machine::Finding;
using machine::Outcome;

constexpr const char* kFilesSubject = "certificate files";

std::shared_ptr<const tls::RevocationList> CheckRevocations(const std::string& path,
                                                            std::vector<Finding>& findings) {
  if (path.empty()) return nullptr;
  const auto list = identity::ReadRevocations(path);
  if (!list) {
    findings.push_back({"CRL_PATH", Outcome::kFault, list.error().message,
                        "correct the path or the file; an empty file revokes nothing"});
  } else if (!*list) {
    findings.push_back({"CRL_PATH", Outcome::kWarning, path + " is absent, so nothing is revoked",
                        "correct the path, unless the file is yet to come"});
  } else {
    findings.push_back({"CRL_PATH", Outcome::kOk,
                        fmt::format("{} revokes {} certificates", path, (*list)->size())});
  }
  return list.value_or(nullptr);
}

Result<> CheckIdentity(const SpiffeId& found, const config::Settings& settings) {
  const std::optional<inpod::PodInfo>& own = settings.pods.dedicated;
  if (!own) return {};
  // A workload's trust domain is in its record. One from xDS cannot be known without connecting.
  const LocalMesh local(settings.mesh_source);
  const auto* record = local.snapshot().FindLocalWorkload(own->name, own->ns, own->service_account);
  const std::string wanted =
      fmt::format("spiffe://{}/ns/{}/sa/{}",
                  record != nullptr ? record->trust_domain.view() : found.trust_domain(), own->ns,
                  own->service_account);
  if (found.uri() == wanted) return {};
  return Fail("the certificate is for {}, but this machine is {}", found.uri(), wanted);
}

const char* RemedyFor(const tls::Credentials& own, const identity::Assessment& assessment,
                      WallTime now) {
  if (now < own.not_before()) return "set this machine's clock, or wait until then";
  if (now >= own.not_after()) return "renew it, as with culvert cert renew";
  if (assessment.path.back().kind != identity::CertificateKind::kRoot) {
    return "add the issuer's certificate to the chain if it is an intermediate, or else to the "
           "roots; or issue a certificate under one of these roots";
  }
  return "issue a new certificate, under CAs that are valid; docs/certificates.md tells how";
}

void CheckOwnCertificate(const tls::Credentials& own, const config::Settings& settings,
                         const tls::RevocationList* revocations, std::vector<Finding>& findings) {
  const std::string& path = settings.certificates.files.chain;
  const WallTime now = std::chrono::system_clock::now();
  const identity::Assessment assessment = identity::Assess(own, revocations, now);
  const Result<> ours = CheckIdentity(own.identity(), settings);
  if (!ours) {
    findings.push_back({kFilesSubject, Outcome::kFault, path + ": " + ours.error().message,
                        "give this machine its own certificate, or correct PROXY_WORKLOAD_INFO"});
  }
  if (!assessment.works) {
    findings.push_back({kFilesSubject, Outcome::kFault,
                        path + ": " + assessment.works.error().message,
                        RemedyFor(own, assessment, now)});
  }
  if (!ours || !assessment.works) return;
  findings.push_back(
      {kFilesSubject, Outcome::kOk,
       fmt::format("{}: {}, until {}", path, own.identity().uri(), TimeText(own.not_after()))});
  for (const identity::Validity& each : assessment.path) {
    if (std::optional<std::string> notice = identity::ExpiryNotice(each, now)) {
      findings.push_back({"expiry", Outcome::kWarning, *std::move(notice),
                          each.kind == identity::CertificateKind::kLeaf
                              ? "renew it, as with culvert cert renew"
                              : "replace it; docs/certificates.md tells how"});
    }
  }
}

Finding RootFinding(const tls::CertificateInfo& root) {
  const std::string detail = fmt::format("\"{}\", until {}, SHA-256 {}", root.name,
                                         TimeText(root.not_after), root.fingerprint);
  if (std::chrono::system_clock::now() < root.not_after) return {"root", Outcome::kOk, detail};
  return {"root", Outcome::kWarning, detail, "it has expired: remove it from the roots"};
}

}  // namespace

std::vector<Finding> CheckCertificateFiles(const config::Settings& settings) {
  const config::CertificateSettings& certificates = settings.certificates;
  std::vector<Finding> findings;
  const auto revocations = CheckRevocations(certificates.crl_path, findings);
  if (certificates.source != config::CertificateSource::kFiles) return findings;
  const identity::CredentialsResult own =
      identity::ReadPemFiles(certificates.files, certificates.request.tls_policy);
  if (!own) {
    findings.push_back(
        {kFilesSubject, Outcome::kFault, own.error().message,
         "give a chain whose leaf has a SPIFFE URI, that leaf's key and the roots, in PEM"});
    return findings;
  }
  CheckOwnCertificate(**own, settings, revocations.get(), findings);
  for (const tls::CertificateInfo& root : (*own)->roots()) findings.push_back(RootFinding(root));
  return findings;
}

}  // namespace culvert::cli
