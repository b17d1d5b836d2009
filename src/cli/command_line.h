// Turns the program's arguments into a command.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "cli/cert_command.h"
#include "cli/commands.h"

namespace culvert::cli {

using Command = std::variant<ProxyCommand, ReloadCommand, RedirectCommand, QueryCommand,
                             CheckCommand, CertCommand, VersionCommand, HelpCommand>;

// `arguments` is everything after the program's name. An error may quote them unescaped.
[[nodiscard]] Result<Command> ParseCommandLine(std::vector<std::string> arguments);

}  // namespace culvert::cli
