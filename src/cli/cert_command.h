// `culvert cert`, which makes a root, and issues and renews leaves.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace culvert::cli {

// The arguments are as they were typed. A NAME stands for the files NAME.pem and NAME.key.
struct CertCommand {
  std::string action;
  std::vector<std::string> names;
  std::optional<std::string> days;
  std::optional<std::string> root;
  std::optional<std::string> from;
  std::optional<std::string> trust_domain;
  std::optional<std::string> ns;
  std::optional<std::string> service_account;
  bool json = false;
};

[[nodiscard]] int Run(const CertCommand& command);

}  // namespace culvert::cli
