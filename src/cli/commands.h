// The subcommands. Each returns the process's exit status.
#pragma once

#include <functional>
#include <span>
#include <string_view>

namespace culvert::app {

// What follows the subcommand's name. "--help" never reaches a command.
using Arguments = std::span<const std::string_view>;

[[nodiscard]] int ProxyCommand(Arguments arguments);
[[nodiscard]] int ReloadCommand(Arguments arguments);
[[nodiscard]] int RedirectCommand(Arguments arguments);
[[nodiscard]] int CheckCommand(Arguments arguments);
[[nodiscard]] int ExplainCommand(Arguments arguments);
[[nodiscard]] int StatusCommand(Arguments arguments);

// What ProxyCommand() does. `on_ready` is called once, when the proxy first turns ready.
[[nodiscard]] int RunProxy(std::function<void()> on_ready);

// Picks the subcommand. `arguments` is everything after the program's name.
[[nodiscard]] int RunCommandLine(Arguments arguments);

}  // namespace culvert::app
