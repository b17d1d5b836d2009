// CLI11 is slow to compile, so no other file includes it.

#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <limits>
#include <memory>
#include <stdexcept>
#include <utility>

#include "admin/http/message.h"
#include "base/pinned.h"
#include "base/spelling.h"
#include "base/text.h"
#include "cli/cert_arguments.h"
#include "config/values.h"

namespace culvert::cli {
namespace {

constexpr const char* kRunInThePod =
    "Asks the admin port on 127.0.0.1, so run it in the proxy's pod or on its machine.\n";

// Puts the usage line first, where CLI11 would put the description.
class HelpFormatter : public CLI::Formatter {
 public:
  std::string make_help(const CLI::App* app, std::string name,
                        CLI::AppFormatMode mode) const override {
    const std::string usage = make_usage(app, std::move(name));
    const std::string details = app->get_footer();
    return fmt::format("{}\n\n{}\n{}{}{}{}", Trim(usage), app->get_description(), details,
                       make_positionals(app), make_groups(app, mode), make_subcommands(app, mode));
  }
};

// Adds an option or a positional argument. `read` takes its text, and returns a Result<>.
template <typename Reader>
CLI::Option* AddArgument(CLI::App& command, const std::string& name, const std::string& help,
                         Reader read) {
  return command.add_option(name, CLI::callback_t(), help)
      ->type_name("")
      ->each([read](const std::string& text) {
        if (const Result<> done = read(text); !done)
          throw std::invalid_argument(done.error().message);
      });
}

// Adds an option that takes a comma list, and may be repeated. `parse` maps an item to an optional.
template <typename Item, typename Parser>
CLI::Option* AddList(CLI::App& command, const std::string& name, const std::string& help,
                     Parser parse, const char* expected, std::optional<std::vector<Item>>& into) {
  const auto read = [parse, expected, &into](const std::string& list) -> Result<> {
    if (!into) into.emplace();
    for (const std::string& text : config::SplitList(list)) {
      const std::optional<Item> item = parse(text);
      if (!item) return Fail("\"{}\" is not {}", text, expected);
      into->push_back(*item);
    }
    return {};
  };
  return AddArgument(command, name, help, read)->take_all();
}

bool IsHelpOption(std::string_view argument) { return argument == "--help" || argument == "-h"; }

// Each subcommand parses into a member, and its callback makes that member the result.
class CommandParser : Pinned {
 public:
  CommandParser() {
    app_.formatter(std::make_shared<HelpFormatter>());
    app_.get_formatter()->label("SUBCOMMAND", "COMMAND");
    app_.set_help_flag("-h,--help", "Print this help.");
    // Subcommands inherit these. Parse() reports extra arguments itself, in order to quote them.
    app_.require_subcommand(0, 1)->allow_extras()->group("Commands");
    AddProxy();
    AddReload();
    AddRedirect();
    AddStatus();
    AddExplain();
    AddCheck();
    AddCertArguments(Add("cert", kCertSummary, kCertDetails, cert_), cert_);
    AddJsonFlag(Add("version", "Print the version.", "", version_), version_.json);
    AddHelp();
  }

  Result<Command> Parse(std::vector<std::string> arguments) {
    const std::string name = arguments.front();
    if (!IsHelpOption(name)) {
      if (const Result<CLI::App*> known = Find(name); !known) return std::unexpected(known.error());
    }
    // A request for help wins over any mistake beside it. The proxy ignores all else, since Istio's
    // chart passes "proxy ztunnel" and other launchers add words of their own.
    if (std::ranges::any_of(arguments, IsHelpOption)) {
      arguments = {name, "--help"};
    } else if (name == "proxy") {
      return proxy_;
    }
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    try {
      app_.parse(arguments);
    } catch (const CLI::CallForHelp&) {
      return HelpCommand{app_.help()};
    } catch (const CLI::RequiredError& error) {
      const std::string_view lack =
          name == "redirect" ? "expected install or remove" : error.what();
      return Fail("too few arguments: {}; see --help", lack);
    } catch (const CLI::ParseError& error) {
      std::string_view cause = error.what();
      const std::string_view option = TakeUntil(cause, ':');
      if (cause.empty() || !option.starts_with('-')) return Fail("{}; see --help", error.what());
      return Fail("cannot use \"{}\":{}; see --help", option, cause);
    } catch (const std::invalid_argument& error) {
      return Fail("{}", error.what());
    }
    if (app_.remaining_size(/*recurse=*/true) == 0) return result_;
    const std::vector<std::string> extra = app_.remaining(/*recurse=*/true);
    const auto word = std::ranges::find_if(extra, [](const std::string& it) { return it != "--"; });
    if (word == extra.end()) return Fail("unexpected argument \"--\"; see --help");
    return Fail("{} \"{}\"; see --help",
                word->starts_with('-') ? "unknown option" : "unexpected argument", *word);
  }

 private:
  template <typename Parsed>
  CLI::App& Add(const char* name, const char* summary, const std::string& details,
                const Parsed& parsed) {
    return *app_.add_subcommand(name, summary)->footer(details)->callback([this, &parsed] {
      result_ = parsed;
    });
  }

  static void AddJsonFlag(CLI::App& command, bool& json) {
    command.add_flag("--json", json, "Print the result as JSON.")->disable_flag_override();
  }

  void AddProxy() {
    Add("proxy", "Run the proxy. This is the default.",
        "Settings come from the environment, and are ztunnel's. Arguments are ignored.\n"
        "On SIGTERM it hands its connections to a successor, or else drains, and exits.\n",
        proxy_);
  }

  void AddReload() {
    CLI::App& command =
        Add("reload", "Replace a running proxy, keeping its connections.",
            "Starts a new proxy, so give it the same environment, with CULVERT_HANDOVER_DIR.\n"
            "If that one fails, or is not ready within TIMEOUT, the old one carries on.\n",
            reload_);
    AddArgument(command, "PID", "The process id of the running proxy.",
                [this](const std::string& text) -> Result<> {
                  const auto pid = config::ParseNumber(text, 1, std::numeric_limits<pid_t>::max());
                  if (!pid) return Fail("PID \"{}\": {}", text, pid.error().message);
                  reload_.predecessor = static_cast<pid_t>(*pid);
                  return {};
                })
        ->required();
    AddArgument(command, "TIMEOUT", "How long the new proxy may take to be ready (60s).",
                [this](const std::string& text) -> Result<> {
                  const Result<Duration> timeout = config::ParseDuration(text);
                  if (!timeout) return Fail("TIMEOUT \"{}\": {}", text, timeout.error().message);
                  reload_.start_timeout = *timeout;
                  return {};
                });
    AddJsonFlag(command, reload_.json);
  }

  void AddRedirect() {
    CLI::App& command = Add(
        "redirect", "Send this machine's TCP traffic through a dedicated proxy, or stop doing so.",
        "Runs nft, ip and tc. `install` reads the proxy's settings and REDIRECT_OPTIONS, which "
        "the\n"
        "options below override. `repair` puts back what is missing of an installation.\n",
        redirect_);
    command.add_option("ACTION", action_, "One of install, repair and remove.")
        ->type_name("")
        ->required();
    AddList(command, "--exclude-inbound-ports", "Ports reached directly, with no policy.",
            ParsePort, "a port", redirect_.exclusions.inbound_ports)
        ->type_name("PORT,...");
    AddList(command, "--exclude-outbound-ports", "Ports dialled directly, unencrypted.", ParsePort,
            "a port", redirect_.exclusions.outbound_ports)
        ->type_name("PORT,...");
    AddList(command, "--exclude-outbound", "Addresses dialled directly, unencrypted.", Cidr::Parse,
            "an IP address or a prefix", redirect_.exclusions.destinations)
        ->type_name("PREFIX,...");
    command.add_flag("--dry-run", redirect_.dry_run, "Print the commands, and run none.")
        ->disable_flag_override();
    AddJsonFlag(command, redirect_.json);
    command.parse_complete_callback([this] {
      using enum RedirectCommand::Action;
      redirect_.action = action_ == "install" ? kInstall : kRemove;
      if (action_ == "repair") redirect_.action = kRepair;
      if (redirect_.action != kRemove || action_ == "remove") return;
      throw std::invalid_argument(fmt::format("expected install or remove, not \"{}\"", action_));
    });
  }

  CLI::App& AddQuery(const char* name, const char* summary) {
    CLI::App& command = Add(name, summary, kRunInThePod, query_);
    AddArgument(command, "--admin-port", "The admin port, if the settings do not name it.",
                [this](const std::string& text) -> Result<> {
                  query_.admin_port = ParsePort(text);
                  if (!query_.admin_port) return Fail("--admin-port \"{}\": expected a port", text);
                  return {};
                })
        ->type_name("PORT")
        ->take_last();
    AddJsonFlag(command, query_.json);
    return command;
  }

  void AddStatus() {
    AddQuery("status", "Show the running proxy's pods, certificates, traffic and refusals.")
        .parse_complete_callback([this] { query_.target = kStatusPath; });
  }

  void AddExplain() {
    CLI::App& command =
        AddQuery("explain", "Say how a connection would be routed, and which policy would decide.");
    command
        .add_option("FROM", from_,
                    "The client: namespace/pod or an IP address. On a machine it may be left out.")
        ->type_name("");
    const CLI::Option* to =
        command.add_option("TO", to_, "The destination: ip:port.")->type_name("");
    command.parse_complete_callback([this, to] {
      if (to->empty()) {
        if (!from_.contains(':')) throw CLI::RequiredError("TO");
        std::swap(from_, to_);
      }
      query_.target = fmt::format("/explain?from={}&to={}", admin::PercentEncode(from_),
                                  admin::PercentEncode(to_));
    });
  }

  void AddCheck() {
    CLI::App& command =
        Add("check", "Check the settings and the machine, and name remedies.",
            "Reads the environment and /etc/culvert/culvert.env, and connects to nothing.\n"
            "Exits with 1 if it finds a fault.\n",
            check_);
    AddArgument(command, "FILE", "Check only this local configuration.",
                [this](const std::string& path) -> Result<> {
                  if (path.empty()) return Fail("FILE is empty");
                  check_.file = path;
                  return {};
                });
    AddJsonFlag(command, check_.json);
  }

  void AddHelp() {
    CLI::App& command = Add("help", "Describe the commands, or one of them.", "", help_);
    AddArgument(command, "COMMAND", "The command to describe.",
                [this](const std::string& name) -> Result<> {
                  const Result<CLI::App*> topic = Find(name);
                  if (!topic) return std::unexpected(topic.error());
                  help_.text = (*topic)->help(app_.get_name());
                  return {};
                });
    help_.text = app_.help();
  }

  Result<CLI::App*> Find(std::string_view name) {
    constexpr std::size_t kMaxEdits = 2;
    std::vector<std::string_view> names;
    for (CLI::App* command : app_.get_subcommands(std::function<bool(CLI::App*)>())) {
      if (command->get_name() == name) return command;
      names.emplace_back(command->get_name());
    }
    const std::optional<Spelling> nearest = NearestSpelling(name, names);
    if (nearest && nearest->edits <= kMaxEdits) {
      return Fail("unknown command \"{}\"; did you mean {}?", name, nearest->text);
    }
    return Fail("unknown command \"{}\"; see culvert --help", name);
  }

  CLI::App app_{"culvert is a node proxy for Istio's ambient mesh.", "culvert"};
  ProxyCommand proxy_;
  ReloadCommand reload_;
  RedirectCommand redirect_;
  QueryCommand query_;
  CheckCommand check_;
  CertCommand cert_;
  VersionCommand version_;
  HelpCommand help_;
  std::string action_;
  std::string from_;
  std::string to_;
  Command result_;
};

}  // namespace

Result<Command> ParseCommandLine(std::vector<std::string> arguments) {
  if (arguments.empty()) return ProxyCommand{};
  if (arguments.front() == "--version") arguments.front() = "version";
  // A script's unset variable gives an empty list, after which CLI11 would take the next argument.
  for (std::string& argument : arguments) {
    if (argument.starts_with("--exclude-") && argument.ends_with('=')) argument += ',';
  }
  return CommandParser().Parse(std::move(arguments));
}

}  // namespace culvert::cli
