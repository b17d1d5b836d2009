#include "cli/cert_command.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "admin/views/json.h"
#include "base/read_file.h"
#include "base/text.h"
#include "base/time_text.h"
#include "cli/cert_files.h"
#include "cli/commands.h"
#include "config/values.h"
#include "identity/issuer.h"
#include "identity/pem_files.h"

namespace culvert::cli {
namespace {

using identity::Issued;
using identity::Issuer;
using OptionalDays = std::optional<std::chrono::days>;

constexpr std::uint64_t kMaxLifetimeDays = 36'500;

struct MadeCertificate {
  std::string stem;
  Issued issued;
};

// A shell completes "web" to "web.pem" or "web.key".
Result<std::string> StemOf(std::string name) {
  if (name.ends_with(".pem") || name.ends_with(".key")) name.resize(name.size() - 4);
  if (name.empty() || name.ends_with('/')) return Fail("\"{}\" names no file", name);
  return name;
}

Result<> CheckCertArguments(const CertCommand& command) {
  const std::string& action = command.action;
  if (action != "root" && action != "issue" && action != "renew") {
    if (action.empty()) return Fail("too few arguments: expected root, issue or renew; see --help");
    return Fail("expected root, issue or renew, not \"{}\"", action);
  }
  if (action == "root" && command.names.size() > 1) return Fail("cert root takes one NAME");
  if (action != "root" && command.names.empty()) {
    return Fail("too few arguments: cert {} needs a NAME; see --help", action);
  }
  for (const auto& [option, misplaced] :
       {std::pair{"--root", command.root && action == "root"},
        {"--from", command.from && action != "renew"},
        {"--trust-domain", command.trust_domain && action != "issue"},
        {"--namespace", command.ns && action != "issue"},
        {"--service-account", command.service_account && action != "issue"}}) {
    if (misplaced) return Fail("cert {} does not take {}; see --help", action, option);
  }
  return {};
}

Result<OptionalDays> ParseDays(const std::optional<std::string>& text) {
  if (!text) return std::nullopt;
  const Result<std::uint64_t> days = config::ParseNumber(*text, 1, kMaxLifetimeDays);
  if (!days) return Fail("--days \"{}\": {}", *text, days.error().message);
  return std::chrono::days(*days);
}

Result<std::string> ReadCertificates(const std::string& name) {
  const Result<std::string> stem = StemOf(name);
  return stem ? ReadFile(*stem + ".pem", identity::kMaxPemFileBytes) : stem;
}

Result<Issuer> LoadIssuer(const std::string& name, WallTime now) {
  const Result<std::string> certificates = ReadCertificates(name);
  if (!certificates) {
    if (certificates.error().code != ENOENT) return std::unexpected(certificates.error());
    return Fail("{}; make it with culvert cert root, or name it with --root",
                certificates.error().message);
  }
  const std::string stem = *StemOf(name);
  const auto key = identity::ReadKeyFile(stem + ".key");
  if (!key) return std::unexpected(key.error());
  Result<Issuer> issuer = Issuer::Load(*key, *certificates, now);
  if (!issuer) return FailWith(fmt::format("{0}.pem and {0}.key", stem), issuer.error());
  return issuer;
}

Result<Issued> IssueLeaf(const Issuer& issuer, const CertCommand& command, const std::string& stem,
                         OptionalDays days) {
  const std::string trust_domain = command.trust_domain.value_or("cluster.local");
  const std::string ns = command.ns.value_or("default");
  const std::string account =
      command.service_account.value_or(std::filesystem::path(stem).filename());
  const std::optional<SpiffeId> id = SpiffeId::Make(trust_domain, ns, account);
  if (!id) {
    return Fail(
        "spiffe://{}/ns/{}/sa/{} is no identity: each part is made of letters, digits, dots, "
        "hyphens and underscores",
        trust_domain, ns, account);
  }
  return issuer.Issue(*id, days.value_or(identity::kDefaultLeafLifetime));
}

Result<Issued> RenewLeaf(const Issuer& issuer, const CertCommand& command, const std::string& stem,
                         OptionalDays days) {
  const Result<std::string> chain = ReadFile(stem + ".pem", identity::kMaxPemFileBytes);
  if (!chain) return std::unexpected(chain.error());
  if (chain->contains("PRIVATE KEY-----")) {
    return Fail("{0}.pem holds a key, which would be lost; move that to {0}.key", stem);
  }
  std::optional<std::string> former;
  if (command.from) {
    Result<std::string> read = ReadCertificates(*command.from);
    if (!read) return std::unexpected(read.error());
    former = *std::move(read);
  }
  Result<Issued> renewed = issuer.Renew(*chain, former, days);
  if (!renewed) return FailWith(fmt::format("cannot renew {}.pem", stem), renewed.error());
  return renewed;
}

Result<std::vector<MadeCertificate>> MakeCertificates(const CertCommand& command) {
  if (Result<> valid = CheckCertArguments(command); !valid) return std::unexpected(valid.error());
  const Result<OptionalDays> days = ParseDays(command.days);
  if (!days) return std::unexpected(days.error());
  const WallTime now = std::chrono::system_clock::now();
  std::optional<Issuer> issuer;
  if (command.action != "root") {
    Result<Issuer> loaded = LoadIssuer(command.root.value_or("root"), now);
    if (!loaded) return std::unexpected(loaded.error());
    issuer = *std::move(loaded);
  }
  const auto make = [&](const std::string& stem) {
    if (!issuer) return identity::MakeRoot(days->value_or(identity::kDefaultRootLifetime), now);
    return (command.action == "issue" ? IssueLeaf : RenewLeaf)(*issuer, command, stem, *days);
  };
  std::vector<MadeCertificate> outcomes;
  for (const std::string& name :
       command.names.empty() ? std::vector<std::string>{"root"} : command.names) {
    const Result<std::string> stem = StemOf(name);
    if (!stem) return std::unexpected(stem.error());
    if (std::ranges::count(outcomes, *stem, &MadeCertificate::stem) > 0) continue;
    Result<Issued> issued = make(*stem);
    if (!issued) return std::unexpected(issued.error());
    outcomes.push_back({*stem, *std::move(issued)});
  }
  return outcomes;
}

Result<> Save(const std::vector<MadeCertificate>& outcomes) {
  using enum FileToWrite::Kind;
  std::vector<FileToWrite> files;
  for (const auto& [stem, issued] : outcomes) {
    const bool is_new = !issued.key_pem.empty();
    if (is_new) files.push_back({kNewKey, stem + ".key", issued.key_pem});
    files.push_back({is_new ? kNewCertificate : kReplacement, stem + ".pem", issued.chain_pem});
  }
  return WriteFiles(files);
}

void PrintMade(const std::vector<MadeCertificate>& outcomes, bool json) {
  admin::Json rows = admin::Json::array();
  for (const auto& [stem, issued] : outcomes) {
    const std::string key = issued.key_pem.empty() ? "" : stem + ".key";
    const std::string expires = TimeText(issued.not_after);
    rows.push_back({{"certificate", stem + ".pem"},
                    {"key", key},
                    {"name", issued.name},
                    {"expires", expires},
                    {"shortened", issued.shortened}});
    if (json) continue;
    fmt::print("{}.pem{}{}: {}, until {}{}\n", Printable(stem), key.empty() ? "" : " and ",
               Printable(key), issued.name, expires,
               issued.shortened ? ", when its issuer expires" : "");
  }
  if (json) fmt::print("{}\n", admin::ToText({{"certificates", rows}}));
}

}  // namespace

int Run(const CertCommand& command) {
  const Result<std::vector<MadeCertificate>> outcomes = MakeCertificates(command);
  if (!outcomes) return PrintError(outcomes.error().message);
  if (const Result<> saved = Save(*outcomes); !saved) return PrintError(saved.error().message);
  PrintMade(*outcomes, command.json);
  return EXIT_SUCCESS;
}

}  // namespace culvert::cli
