// The subcommands, each with its parsed arguments.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/time.h"
#include "machine/options.h"

namespace culvert::cli {

struct ProxyCommand {
  // If it is set, it is called once, when the proxy first becomes ready.
  std::function<void()> on_ready;
};

struct ReloadCommand {
  pid_t predecessor = 0;
  // The default is within the 90 s that systemd gives a reload.
  Duration start_timeout = std::chrono::seconds(60);
  bool json = false;
};

struct RedirectCommand {
  enum class Action : std::uint8_t { kInstall, kRepair, kRemove };

  Action action = Action::kRemove;
  machine::ExclusionOptions exclusions;
  bool dry_run = false;
  bool json = false;
};

inline constexpr std::string_view kStatusPath = "/status";

// `status` and `explain` both fetch one page from the running proxy's admin port.
struct QueryCommand {
  std::string target;
  std::optional<std::uint16_t> admin_port;
  bool json = false;
};

struct CheckCommand {
  std::optional<std::string> file;
  bool json = false;
};

struct VersionCommand {
  bool json = false;
};

struct HelpCommand {
  std::string text;
};

// Each returns the process's exit status.
[[nodiscard]] int Run(const ProxyCommand& command);
[[nodiscard]] int Run(const ReloadCommand& command);
[[nodiscard]] int Run(const RedirectCommand& command);
[[nodiscard]] int Run(const QueryCommand& command);
[[nodiscard]] int Run(const CheckCommand& command);
[[nodiscard]] int Run(const VersionCommand& command);
[[nodiscard]] int Run(const HelpCommand& command);

// Prints "culvert: <message>" on standard error, and returns the exit status of a failure.
int PrintError(std::string_view message);

}  // namespace culvert::cli
