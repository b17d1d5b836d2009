// `culvert redirect`.

#include <fcntl.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <iterator>

#include "base/text.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "config/settings.h"
#include "machine/redirection.h"

namespace culvert::app {
namespace {

struct RedirectRequest {
  bool install = false;
  bool dry_run = false;
  bool json = false;
  Redirection redirection;
};

// `parse` maps an item of the comma list to an optional.
template <typename Item, typename Parser>
Result<> AppendItems(std::string_view list, const Parser& parse, std::string_view expected,
                     std::vector<Item>& into) {
  for (const std::string& text : SplitList(list)) {
    const std::optional<Item> item = parse(text);
    if (!item) return Fail("\"{}\" is not {}", text, expected);
    into.push_back(*item);
  }
  return {};
}

Result<> ReadRedirectOption(std::string_view option, RedirectRequest& request) {
  std::string_view value = option;
  const std::string_view name = TakeUntil(value, '=');
  const bool has_value = name != option;
  if (option == "--dry-run") {
    request.dry_run = true;
  } else if (option == "--json") {
    request.json = true;
  } else if (has_value && name == "--exclude-inbound-ports") {
    return AppendItems(value, ParsePort, "a port", request.redirection.excluded_inbound_ports);
  } else if (has_value && name == "--exclude-outbound") {
    return AppendItems(value, Cidr::Parse, "an IP address or a prefix",
                       request.redirection.excluded_destinations);
  } else {
    return Fail("cannot use \"{}\"; see culvert redirect --help", option);
  }
  return {};
}

// The proxy's own settings, so that the rules fit its listeners, and so that traffic is never sent
// to a proxy that would refuse to start.
Result<> ReadRedirectSettings(Redirection& redirection) {
  Environment env = Environment::OfProcess();
  const PodSettings pods = ReadSettings(env).pods;
  if (!pods.dedicated) env.Reject("PROXY_MODE", "only a dedicated proxy needs these rules");
  if (pods.mark == 0) env.Reject("PACKET_MARK", "the rules know the proxy by a mark, such as 1337");
  if (!env.faults().empty()) return Fail("{}", fmt::join(env.faults(), "; "));
  redirection.proxy_mark = pods.mark;
  redirection.listeners = pods.listeners;
  return {};
}

Result<RedirectRequest> ReadRedirectRequest(Arguments arguments) {
  const std::string_view action = arguments.empty() ? "" : arguments.front();
  if (action != "install" && action != "remove") {
    return Fail("expected install or remove, not \"{}\"", action);
  }
  RedirectRequest request{.install = action == "install"};
  Result<> read;
  for (const std::string_view option : arguments.subspan(1)) {
    if (read) read = ReadRedirectOption(option, request);
  }
  if (read && request.install) read = ReadRedirectSettings(request.redirection);
  if (!read) return std::unexpected(read.error());
  return request;
}

// Without a shell. The program's own complaints reach our standard error.
Result<> RunStep(RedirectionStep step) {
  std::vector<char*> argv;
  std::ranges::transform(step.command, std::back_inserter(argv), [](auto& s) { return s.data(); });
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  if (step.may_fail) {
    ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  }
  pid_t child = 0;
  const int code = ::posix_spawnp(&child, argv.front(), &actions, nullptr, argv.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (code != 0) return FailErrno(fmt::format("cannot run {}", argv.front()), code);

  int status = 0;
  if (::waitpid(child, &status, 0) < 0) return FailErrno("waitpid", errno);
  if (status == 0 || step.may_fail) return {};
  return Fail("{} failed. It needs CAP_NET_ADMIN; a machine without IPv6 needs IPV6_ENABLED=false",
              argv.front());
}

// No word holds a single quote: each is a constant, a number or a parsed address.
void PrintStepsAsShell(const std::vector<RedirectionStep>& steps) {
  for (RedirectionStep step : steps) {
    for (std::string& word : step.command) {
      if (word.contains(' ')) word = fmt::format("'{}'", word);
    }
    fmt::print("{}{}\n", fmt::join(step.command, " "), step.may_fail ? " || true" : "");
  }
}

void PrintStepsAsJson(const std::vector<RedirectionStep>& steps) {
  std::vector<std::string> objects;
  for (const RedirectionStep& step : steps) {
    std::vector<std::string> words;
    for (const std::string& word : step.command) {
      AppendEscaped(words.emplace_back(), word, Escaping::kJson);
    }
    objects.push_back(fmt::format(R"({{"command": ["{}"], "mayFail": {}}})",
                                  fmt::join(words, R"(", ")"), step.may_fail));
  }
  fmt::print("[{}]\n", fmt::join(objects, ",\n "));
}

Result<> Redirect(const RedirectRequest& request) {
  const std::vector<RedirectionStep> steps =
      request.install ? InstallationSteps(request.redirection) : RemovalSteps();
  if (!request.dry_run) {
    for (const RedirectionStep& step : steps) {
      if (Result<> ran = RunStep(step); !ran) return ran;
    }
  }
  if (request.json) {
    PrintStepsAsJson(steps);
  } else if (request.dry_run) {
    PrintStepsAsShell(steps);
  }
  return {};
}

}  // namespace

int RedirectCommand(Arguments arguments) {
  const Result<RedirectRequest> request = ReadRedirectRequest(arguments);
  const Result<> done = request ? Redirect(*request) : std::unexpected(request.error());
  return done ? EXIT_SUCCESS : PrintError(done.error().message);
}

}  // namespace culvert::app
