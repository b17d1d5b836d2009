#include "machine/options.h"

#include <algorithm>
#include <filesystem>
#include <string_view>
#include <utility>

#include "base/read_file.h"
#include "base/text.h"
#include "config/values.h"
#include "machine/marks.h"

namespace culvert::machine {
namespace {

using Ports = std::vector<std::uint16_t>;

constexpr std::string_view kOptionsVariable = "REDIRECT_OPTIONS";
constexpr std::uint16_t kSshPort = 22;
constexpr std::size_t kMaxSshdConfigBytes = kMiB;
// With these, the stored plan and the guard each fit in one tc filter.
constexpr std::size_t kMaxExcludedPorts = 128;
constexpr std::size_t kMaxDestinationBytes = 4800;

template <typename Item>
void AddOnce(std::vector<Item>& list, const Item& item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

std::string_view TakeWord(std::string_view& text, std::string_view separators) {
  text.remove_prefix(std::min(text.find_first_not_of(separators), text.size()));
  const std::string_view word = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(word.size());
  return word;
}

void AddSshdPorts(std::string_view text, Ports& ports) {
  constexpr std::string_view kSeparators = " \t\r=\"";
  while (!text.empty()) {
    std::string_view line = TakeUntil(text, '\n');
    const std::string keyword = ToLower(TakeWord(line, kSeparators));
    std::string_view value = TakeWord(line, kSeparators);
    if (keyword == "listenaddress" && value.contains(':') && !IpAddress::Parse(value)) {
      value.remove_prefix(value.rfind(':') + 1);
    } else if (keyword != "port") {
      continue;
    }
    if (const auto port = ParsePort(value); port > 0) AddOnce(ports, *port);
  }
}

template <typename Item, typename Parser>
void AddItem(std::optional<std::vector<Item>>& list, std::string_view text, Parser parse,
             std::string_view expected, config::Environment& env) {
  if (!list) list.emplace();
  if (text.empty()) return;
  if (const std::optional<Item> item = parse(text)) return AddOnce(*list, *item);
  env.Reject(kOptionsVariable, fmt::format("\"{}\" is not {}", text, expected));
}

// An option's items follow it, after "=" or a space, with commas or spaces between them.
ExclusionOptions ReadOptionsVariable(config::Environment& env) {
  ExclusionOptions options;
  std::string_view text = env.Text(kOptionsVariable).value_or("");
  std::string_view option;
  while (true) {
    std::string_view item = TakeWord(text, " \t\r\n=,\"'");
    if (item.empty()) return options;
    const bool is_option = item.starts_with('-');
    if (is_option) option = std::exchange(item, {});
    if (option == "--exclude-inbound-ports") {
      AddItem(options.inbound_ports, item, ParsePort, "a port", env);
    } else if (option == "--exclude-outbound-ports") {
      AddItem(options.outbound_ports, item, ParsePort, "a port", env);
    } else if (option == "--exclude-outbound") {
      AddItem(options.destinations, item, Cidr::Parse, "an IP address or a prefix", env);
    } else if (is_option || option.empty()) {
      env.Reject(kOptionsVariable,
                 fmt::format("\"{}\" is not --exclude-inbound-ports, --exclude-outbound-ports or "
                             "--exclude-outbound",
                             is_option ? option : item));
    }
  }
}

void KeepWithinLimits(Exclusions& excluded, config::Environment& env) {
  for (Ports* ports : {&excluded.inbound_ports, &excluded.outbound_ports}) {
    if (ports->size() <= kMaxExcludedPorts) continue;
    env.AddFault(
        fmt::format("only {} ports can be excluded in each direction, so those from {} on "
                    "are not",
                    kMaxExcludedPorts, (*ports)[kMaxExcludedPorts]));
    ports->resize(kMaxExcludedPorts);
  }
  std::size_t bytes = 0;
  const auto beyond = std::ranges::find_if(excluded.destinations, [&bytes](const Cidr& cidr) {
    bytes += cidr.ToString().size() + 1;
    return bytes > kMaxDestinationBytes;
  });
  if (beyond == excluded.destinations.end()) return;
  env.AddFault(
      fmt::format("the list of excluded addresses is longer than {} characters, so those "
                  "from {} on are not excluded",
                  kMaxDestinationBytes, *beyond));
  excluded.destinations.erase(beyond, excluded.destinations.end());
}

ProxyPart ReadProxyPart(config::Environment& env, const config::PodSettings& pods) {
  if (!pods.dedicated) env.Reject("PROXY_MODE", "only a dedicated proxy works under these rules");
  ProxyPart proxy = ProxyPart::Of(pods.mark, pods.listeners);
  if (!IsUsableProxyMark(pods.mark)) {
    env.Reject("PACKET_MARK", "the rules know the proxy by a mark of its own, such as 1337");
    proxy.mark = kUsualMark;
  }
  return proxy;
}

}  // namespace

Ports SshPorts(const std::string& directory) {
  std::vector<std::filesystem::path> files = {directory + "/sshd_config"};
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory + "/sshd_config.d", error), end;
       entry != end; entry.increment(error)) {
    if (entry->path().extension() == ".conf") files.push_back(entry->path());
  }
  Ports ports = {kSshPort};
  for (const auto& file : files) {
    AddSshdPorts(ReadFilePrefix(file, kMaxSshdConfigBytes).value_or(""), ports);
  }
  std::ranges::sort(ports);
  return ports;
}

void FollowSsh(Plan& plan, const Ports& ssh_ports) {
  Exclusions& excluded = plan.excluded;
  const auto add = [](Ports& ports, std::uint16_t port) {
    if (ports.size() < kMaxExcludedPorts) AddOnce(ports, port);
  };
  for (const std::uint16_t port : ssh_ports) {
    if (plan.inbound_follows_ssh) add(excluded.inbound_ports, port);
    // An operator who has SSH tunnelled into this machine has it tunnelled into the others too.
    if (plan.outbound_follows_ssh && std::ranges::count(excluded.inbound_ports, port) > 0) {
      add(excluded.outbound_ports, port);
    }
  }
}

Plan ReadPlan(config::Environment& env, const config::Settings& settings,
              const ExclusionOptions& options, const Ports& ssh_ports,
              const std::optional<Plan>& in_force) {
  const std::size_t earlier_faults = env.faults().size();
  ExclusionOptions given = ReadOptionsVariable(env);
  // A line that could not be read may have been this variable's.
  const bool doubtful =
      env.faults().size() > earlier_faults || (earlier_faults > 0 && !env.Text(kOptionsVariable));
  if (doubtful && in_force) {
    const Exclusions& kept = in_force->excluded;
    given = {.destinations = kept.destinations};
    if (!in_force->inbound_follows_ssh) given.inbound_ports = kept.inbound_ports;
    if (!in_force->outbound_follows_ssh) given.outbound_ports = kept.outbound_ports;
  } else if (doubtful && given.inbound_ports) {
    for (const std::uint16_t port : ssh_ports) AddOnce(*given.inbound_ports, port);
  }
  if (options.inbound_ports) given.inbound_ports = options.inbound_ports;
  if (options.outbound_ports) given.outbound_ports = options.outbound_ports;
  if (options.destinations) given.destinations = options.destinations;

  Plan plan{
      .proxy = ReadProxyPart(env, settings.pods),
      .excluded = {given.inbound_ports.value_or(ssh_ports), given.outbound_ports.value_or(Ports()),
                   given.destinations.value_or(std::vector<Cidr>())},
      .inbound_follows_ssh = !given.inbound_ports,
      .outbound_follows_ssh = !given.outbound_ports};
  if (!given.inbound_ports) {
    AddOnce(plan.excluded.inbound_ports, settings.stats_port);
    AddOnce(plan.excluded.inbound_ports, config::kReadinessPort);
  }
  KeepWithinLimits(plan.excluded, env);
  FollowSsh(plan, ssh_ports);
  return plan;
}

}  // namespace culvert::machine
