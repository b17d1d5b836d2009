// The arguments of `culvert cert`. Only command_line.cc includes this file, because of CLI11.
#pragma once

#include <CLI/CLI.hpp>
#include <optional>
#include <string>

#include "cli/cert_command.h"

namespace culvert::cli {

inline constexpr const char* kCertSummary =
    "Make a root, or issue or renew machines' certificates.";
inline constexpr const char* kCertDetails =
    "  culvert cert root [NAME]     makes root.pem and root.key, or NAME.pem and NAME.key\n"
    "  culvert cert issue NAME...   makes NAME.pem and NAME.key for the service account NAME\n"
    "  culvert cert renew NAME...   replaces NAME.pem, keeping its key and its identity\n"
    "Only renew replaces a file.\n";

inline void AddCertArguments(CLI::App& command, CertCommand& cert) {
  command.add_option("ACTION", cert.action, "One of root, issue and renew.")->type_name("");
  command.add_option("NAME", cert.names, "The files' path, without .pem or .key.")->type_name("");
  const auto add = [&command](const char* option, const char* value, const char* help,
                              std::optional<std::string>& into) {
    command
        .add_option_function<std::string>(
            option, [&into](const std::string& text) { into = text; }, help)
        ->type_name(value);
  };
  add("--days", "N", "The lifetime (root: 3650; issue: 90; renew: as before).", cert.days);
  add("--root", "NAME", "The root or intermediate that signs (root).", cert.root);
  add("--from", "NAME", "For renew: the old root, when moving to a new one.", cert.from);
  add("--trust-domain", "TEXT", "For issue (cluster.local).", cert.trust_domain);
  add("--namespace", "TEXT", "For issue (default).", cert.ns);
  add("--service-account", "TEXT", "For issue (the last part of NAME).", cert.service_account);
  command.add_flag("--json", cert.json, "Print the result as JSON.")->disable_flag_override();
}

}  // namespace culvert::cli
