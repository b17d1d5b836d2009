// The table of subcommands, `help` and `version`.

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "base/spelling.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "config/environment.h"

namespace culvert::app {
namespace {

struct Command {
  std::string_view name;
  std::string_view synopsis;
  std::string_view summary;
  std::string_view details;
  int (*run)(Arguments);
};

int VersionCommand(Arguments arguments) {
  const Result<Invocation> invocation = ParseArguments(arguments, {});
  if (!invocation) return PrintError(invocation.error().message);
  std::string istio = "unknown";
  Environment::OfProcess().Read("ISTIO_META_ISTIO_VERSION", istio);
  if (!invocation->json) {
    fmt::print("culvert {} (Istio {})\n", CULVERT_VERSION, Printable(istio));
    return EXIT_SUCCESS;
  }
  std::string escaped;
  AppendEscaped(escaped, istio, Escaping::kJson);
  fmt::print("{{\"version\": \"{}\", \"istioVersion\": \"{}\"}}\n", CULVERT_VERSION, escaped);
  return EXIT_SUCCESS;
}

int HelpCommand(Arguments arguments);

constexpr std::array kCommands = {
    Command{"proxy", "[ztunnel]", "Run the proxy. This is the default.",
            "Settings come from the environment, and are ztunnel's.\n"
            "On SIGTERM it hands its connections to a successor, or else drains, and exits.\n",
            ProxyCommand},
    Command{"reload", "PID [TIMEOUT] [--json]",
            "Replace the proxy with that process id, keeping its connections.",
            "Starts a new proxy, so give it the same environment, with CULVERT_HANDOVER_DIR.\n"
            "If that one fails, or is not ready within TIMEOUT (60s), the old one carries on.\n",
            ReloadCommand},
    Command{"redirect", "install|remove [OPTION...]",
            "Send this machine's TCP traffic through a dedicated proxy, or stop doing so.",
            "Runs nft and ip. To install, give it the same environment as the proxy.\n\n"
            "  --exclude-inbound-ports=PORT,...  Ports reached directly, with no policy.\n"
            "  --exclude-outbound=PREFIX,...     Addresses dialled directly, such as istiod's.\n"
            "  --dry-run                         Print the commands, and run none.\n"
            "  --json                            Print the commands as JSON.\n",
            RedirectCommand},
    Command{"status", "[--json] [--admin-port PORT]",
            "Show the running proxy's pods, certificates, traffic and refusals.",
            "Asks the admin port on 127.0.0.1, so run it in the proxy's pod.\n", StatusCommand},
    Command{"explain", "FROM TO [--json] [--admin-port PORT]",
            "Say how a connection would be routed, and which policy would decide.",
            "FROM is namespace/pod or an IP address. TO is ip:port.\n"
            "Asks the admin port on 127.0.0.1, so run it in the proxy's pod.\n",
            ExplainCommand},
    Command{"check", "[FILE] [--json]", "Check the settings and the machine, and name remedies.",
            "Reads the environment as the proxy would, and connects to nothing. Given a FILE, it\n"
            "checks only that local configuration. Exits with 1 if it finds a fault.\n",
            CheckCommand},
    Command{"version", "[--json]", "Print the version.", "", VersionCommand},
    Command{"help", "[COMMAND]", "Describe the commands, or one of them.", "", HelpCommand},
};

const Command* FindCommand(std::string_view name) {
  const auto* found = std::ranges::find(kCommands, name, &Command::name);
  return found != kCommands.end() ? found : nullptr;
}

void PrintUsage(std::FILE* stream) {
  fmt::print(stream, "culvert is a node proxy for Istio's ambient mesh.\n\n");
  fmt::print(stream, "Usage: culvert [COMMAND] [--help]\n\nCommands:\n");
  for (const Command& command : kCommands) {
    fmt::print(stream, "  {:10}{}\n", command.name, command.summary);
  }
}

int RefuseCommand(std::string_view typed) {
  constexpr std::size_t kMaxEdits = 2;
  std::vector<std::string_view> names(kCommands.size());
  std::ranges::transform(kCommands, names.begin(), &Command::name);
  const std::optional<Spelling> nearest = NearestSpelling(typed, names);
  fmt::print(stderr, "culvert: unknown command \"{}\"", Printable(typed));
  if (nearest && nearest->edits <= kMaxEdits) {
    fmt::print(stderr, "; did you mean {}?", nearest->text);
  }
  fmt::print(stderr, "\n\n");
  PrintUsage(stderr);
  return EXIT_FAILURE;
}

int HelpCommand(Arguments arguments) {
  if (arguments.empty() || arguments.front().starts_with('-')) {
    PrintUsage(stdout);
    return EXIT_SUCCESS;
  }
  const Command* command = FindCommand(arguments.front());
  if (command == nullptr) return RefuseCommand(arguments.front());
  fmt::print("Usage: culvert {} {}\n\n{}\n", command->name, command->synopsis, command->summary);
  if (!command->details.empty()) fmt::print("\n{}", command->details);
  return EXIT_SUCCESS;
}

bool AsksForHelp(std::string_view argument) { return argument == "--help" || argument == "-h"; }

}  // namespace

int RunCommandLine(Arguments arguments) {
  if (arguments.empty()) return ProxyCommand({});
  if (AsksForHelp(arguments.front())) return HelpCommand({});
  if (arguments.front() == "--version") return VersionCommand(arguments.subspan(1));
  const Command* command = FindCommand(arguments.front());
  if (command == nullptr) return RefuseCommand(arguments.front());
  if (std::ranges::any_of(arguments, AsksForHelp)) return HelpCommand(arguments.first(1));
  return command->run(arguments.subspan(1));
}

}  // namespace culvert::app
