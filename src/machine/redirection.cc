#include "machine/redirection.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <string_view>

#include "config/settings.h"

namespace culvert::machine {
namespace {

using Rules = std::vector<std::string>;

struct Redirection {
  std::uint32_t proxy_mark = 0;
  inpod::ListenerOptions listeners;  // Traffic is redirected only to those that are set.
  Exclusions excluded;
};

// Declaring the table first lets the deletion succeed when there is none.
constexpr std::string_view kDropTable = "table inet culvert\ndelete table inet culvert\n";

// The proxy dials the application from the client's address, so the application's replies would
// leave the machine. They get this mark, and a routing table that delivers everything locally.
constexpr const char* kReplyMark = "0x111";
constexpr const char* kReplyMask = "0xfff";
constexpr const char* kReplyTable = "15008";
// The rule comes just before the main table's.
constexpr const char* kReplyRulePriority = "32764";

std::string Chain(std::string_view name, std::string_view hook, const Rules& rules) {
  return fmt::format("  chain {} {{\n    type {};\n    {}\n  }}\n", name, hook,
                     fmt::join(rules, "\n    "));
}

Rules InboundRules(const Redirection& redirection) {
  // Traffic that this machine only routes, for containers or guests, is not redirected.
  Rules rules = {"fib daddr type != local accept"};
  const inpod::ListenerOptions& listeners = redirection.listeners;
  if (!listeners.plaintext_port) return rules;
  for (const std::uint16_t port : redirection.excluded.inbound_ports) {
    rules.push_back(fmt::format("tcp dport {} accept", port));
  }
  if (listeners.hbone_port)
    rules.push_back(fmt::format("tcp dport {} accept", *listeners.hbone_port));
  rules.push_back(fmt::format("meta l4proto tcp redirect to :{}", *listeners.plaintext_port));
  return rules;
}

Rules OutboundRules(const Redirection& redirection) {
  Rules rules = {
      fmt::format("meta mark {} accept", redirection.proxy_mark),
      fmt::format("meta mark & {} == {} accept", kReplyMask, kReplyMark),
      "oifname \"lo\" accept",
  };
  for (const Cidr& cidr : redirection.excluded.destinations) {
    const bool v4 = cidr.network().family() == Family::kV4;
    rules.push_back(fmt::format("{} daddr {} accept", v4 ? "ip" : "ip6", cidr));
  }
  if (const auto& dns = redirection.listeners.dns) {
    rules.push_back(
        fmt::format("meta l4proto {{ tcp, udp }} th dport 53 redirect to :{}", dns->port));
  }
  if (const auto& port = redirection.listeners.outbound_port) {
    rules.push_back(fmt::format("meta l4proto tcp redirect to :{}", *port));
  }
  return rules;
}

// The proxy's DNS queries get a conntrack zone of their own. Otherwise one could be mistaken for an
// application's redirected query that had the same ports. Only the answers to these queries may
// enter that zone: any other packet would miss its own entry, and with it its NAT and its way
// through a stateful firewall. An answer is matched by its port alone, since other rules may
// rewrite either address.
std::string OwnQueryTracking(std::uint32_t mark) {
  // A port leaves the set when its answer arrives, or when the proxy has stopped waiting.
  constexpr const char* kPorts =
      "  set own_query_ports {\n"
      "    type inet_service; size 65535; flags dynamic, timeout; timeout 10s;\n"
      "  }\n";
  const std::string query = fmt::format(
      "oifname != \"lo\" udp dport 53 meta mark {} "
      "update @own_query_ports {{ udp sport }} ct zone set 1",
      mark);
  const std::string answer =
      "iifname != \"lo\" udp sport 53 udp dport @own_query_ports fib daddr type local "
      "ct zone set 1 delete @own_query_ports { udp dport }";
  return kPorts + Chain("own_queries", "filter hook output priority -300", {query}) +
         Chain("own_answers", "filter hook prerouting priority -300", {answer});
}

std::string Ruleset(const Redirection& redirection) {
  const std::uint32_t mark = redirection.proxy_mark;
  std::string chains = redirection.listeners.dns ? OwnQueryTracking(mark) : "";
  chains +=
      Chain("note_dials", "filter hook prerouting priority -150",
            {fmt::format("meta mark {} ct mark set ct mark & 0xfffff000 | {}", mark, kReplyMark)});
  chains +=
      Chain("mark_replies", "route hook output priority -150",
            {fmt::format("ct mark & {} == {} meta mark set ct mark", kReplyMask, kReplyMark)});
  chains += Chain("inbound", "nat hook prerouting priority -100", InboundRules(redirection));
  chains += Chain("outbound", "nat hook output priority -100", OutboundRules(redirection));
  return fmt::format("{}table inet culvert {{\n{}}}\n", kDropTable, chains);
}

Step ReplyRule(const char* family, const char* verb, bool may_fail) {
  return {{"ip", family, "rule", verb, "priority", kReplyRulePriority, "fwmark",
           fmt::format("{}/{}", kReplyMark, kReplyMask), "table", kReplyTable},
          may_fail};
}

Step ReplyRoute(const char* family, const char* verb, bool may_fail) {
  return {{"ip", family, "route", verb, "local", "default", "dev", "lo", "table", kReplyTable},
          may_fail};
}

}  // namespace

Result<std::vector<Step>> InstallationSteps(config::Environment& env,
                                            const Exclusions& exclusions) {
  const config::PodSettings pods = config::ReadSettings(env).pods;
  if (!pods.dedicated) env.Reject("PROXY_MODE", "only a dedicated proxy needs these rules");
  if (pods.mark == 0) env.Reject("PACKET_MARK", "the rules know the proxy by a mark, such as 1337");
  if (!env.faults().empty()) return Fail("{}", fmt::join(env.faults(), "; "));
  const Redirection redirection{pods.mark, pods.listeners, exclusions};

  std::vector<Step> steps;
  std::vector families = {"-4"};
  if (redirection.listeners.ipv6) families.push_back("-6");
  for (const char* family : families) {
    steps.push_back(ReplyRoute(family, "replace", /*may_fail=*/false));
    steps.push_back(ReplyRule(family, "delete", /*may_fail=*/true));
    steps.push_back(ReplyRule(family, "add", /*may_fail=*/false));
  }
  // The rules come last, so a failure above leaves the machine's traffic as it was.
  steps.push_back({{"nft", Ruleset(redirection)}});
  return steps;
}

std::vector<Step> RemovalSteps() {
  std::vector<Step> steps = {{{"nft", std::string(kDropTable)}}};
  for (const char* family : {"-4", "-6"}) {
    steps.push_back(ReplyRule(family, "delete", /*may_fail=*/true));
    steps.push_back(ReplyRoute(family, "delete", /*may_fail=*/true));
  }
  return steps;
}

}  // namespace culvert::machine
