#include "admin/views/certificate_status.h"

#include <fmt/format.h>

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/time_text.h"

namespace culvert::admin {
namespace {

std::string WarningsOf(const identity::CertificateStatus& status, WallTime now) {
  std::vector<std::string> warnings;
  for (const identity::Validity& each : status.path) {
    if (auto notice = identity::ExpiryNotice(each, now)) warnings.push_back(*std::move(notice));
  }
  if (status.renewal_failure)
    warnings.push_back("not replaced: " + status.renewal_failure->message);
  return fmt::format("{}", fmt::join(warnings, "; "));
}

}  // namespace

Json CertificateRows(std::span<const identity::CertificateStatus> all, WallTime now) {
  Json rows = Json::array();
  for (const identity::CertificateStatus& status : all) {
    const auto& state = status.state;
    const std::optional<Error> error = state && !*state ? state->error() : status.defect;
    const char* otherwise = state ? "Unavailable" : "Initializing";
    rows.push_back({{"identity", status.identity.uri()},
                    {"state", state && *state ? "Available" : otherwise},
                    {"expires", status.path.empty() ? "" : TimeText(status.path[0].not_after)},
                    {"error", error ? error->message : ""},
                    {"warning", WarningsOf(status, now)}});
  }
  return rows;
}

Json RootRows(std::span<const identity::CertificateStatus> all) {
  Json rows = Json::array();
  std::set<std::string_view> listed;
  for (const identity::CertificateStatus& status : all) {
    if (!status.state || !*status.state) continue;
    for (const tls::CertificateInfo& root : (**status.state)->roots()) {
      if (!listed.insert(root.pem).second) continue;
      rows.push_back({{"name", root.name},
                      {"expires", TimeText(root.not_after)},
                      {"sha256", root.fingerprint}});
    }
  }
  return rows;
}

Json RevocationsJson(const std::optional<identity::RevocationStatus>& status) {
  if (!status) return Json::object();
  const char* otherwise = status->revoked ? "loaded" : "absent";
  return {{"path", status->path},
          {"state", status->failure ? "not loaded" : otherwise},
          {"revoked", status->revoked.value_or(0)},
          {"error", status->failure ? status->failure->message : ""}};
}

}  // namespace culvert::admin
