// The machine's own firewall must give the verdicts that it would give without us. So TCP is not
// translated but diverted (TPROXY), and an outbound packet only after the firewall's output chains.
// Every rule must also survive `nft list ruleset | nft -f -`, which a comparison with a tracked
// connection's port does not.
#include "machine/ruleset.h"

#include <fmt/args.h>
#include <fmt/ranges.h>

#include <array>
#include <iterator>
#include <string_view>
#include <vector>

#include "base/ports.h"
#include "inpod/onward_zone.h"
#include "machine/marks.h"

namespace culvert::machine {
namespace {

// The first two are routed like kLocalMark.
constexpr std::uint32_t kOutboundMark = 0x1000 | kLocalMark;
constexpr std::uint32_t kPublishedMark = 0x2000 | kLocalMark;
constexpr std::uint32_t kRefusedMark = 0x3000 | kLocalMark;
constexpr std::uint32_t kPublishedConnection = 0x112;

struct IpFamily {
  const char* name;
  const char* loopback;
  const char* disguise;  // An address is hidden by an exclusive or with this.
};
constexpr std::array kIpFamilies = {IpFamily{"ip", "127.0.0.1", "0.128.0.0"},
                                    IpFamily{"ip6", "::1", "0:8000::"}};

const char* FamilyWord(const IpAddress& ip) { return ip.family() == Family::kV4 ? "ip" : "ip6"; }

// Gathers the script. A rule may use the names that the constructor defines, such as {proxy}.
class Script {
 public:
  Script(const ProxyPart& proxy, bool may_rewrite) : may_rewrite_(may_rewrite) {
    Define("proxy", fmt::format("meta mark {:#x}", proxy.mark));
    Define("local", fmt::format("{:#x}", kLocalMark));
    Define("mask", fmt::format("{:#x}", kLocalMask));
    Define("keep", fmt::format("{:#x}", ~kLocalMask));
    Define("outbound", fmt::format("{:#x}", kOutboundMark));
    Define("published", fmt::format("{:#x}", kPublishedMark));
    Define("published_connection",
           fmt::format("ct mark & {:#x} == {:#x}", kLocalMask, kPublishedConnection));
    Define("refused", fmt::format("{:#x}", kRefusedMark));
    Define("syn", "tcp flags & (syn | ack) == syn");
    Define("not_syn", "tcp flags & (syn | ack) != syn");
    Define("outbound_port", std::to_string(proxy.outbound_port));
    Define("plaintext_port", std::to_string(proxy.plaintext_port));
    Define("hbone_port", std::to_string(proxy.hbone_port));
    Define("dns_port", std::to_string(proxy.dns_port));
  }

  void Table(std::string_view family) {
    CloseTable();
    text_ += fmt::format("table {} {} {{\n", family, inpod::kMachineTable);
    in_table_ = true;
  }
  void Declare(std::string_view declaration) { text_ += fmt::format("  {}\n", declaration); }
  void Chain(std::string_view name, std::string_view hook = {}) {
    CloseChain();
    text_ += fmt::format("  chain {} {{\n", name);
    if (!hook.empty()) text_ += fmt::format("    type {};\n", hook);
    in_chain_ = true;
  }
  // `values` stand for {0}, {1} and so on.
  template <typename... Values>
  void Rule(std::string_view rule, const Values&... values) {
    fmt::dynamic_format_arg_store<fmt::format_context> arguments;
    (arguments.push_back(fmt::format("{}", values)), ...);
    for (const auto& [name, value] : names_) arguments.push_back(fmt::arg(name, value));
    text_ += fmt::format("    {}\n", fmt::vformat(rule, arguments));
    ++rule_count_;
  }
  // Adds a rule that rewrites a header, or depends on one that does, if such are allowed.
  template <typename... Values>
  void Rewrite(std::string_view rule, const Values&... values) {
    if (may_rewrite_) Rule(rule, values...);
  }
  // Adds nothing for an empty list. Otherwise {0} is the set of its items.
  template <typename Item>
  void RuleFor(const std::vector<Item>& items, std::string_view rule) {
    if (!items.empty()) Rule(rule, fmt::format("{{ {} }}", fmt::join(items, ", ")));
  }

  [[nodiscard]] std::size_t rule_count() const { return rule_count_; }
  [[nodiscard]] std::string Finish() {
    CloseTable();
    return std::move(text_);
  }

 private:
  void Define(const char* name, std::string value) { names_.emplace_back(name, std::move(value)); }
  void CloseChain() {
    if (std::exchange(in_chain_, false)) text_ += "  }\n";
  }
  void CloseTable() {
    CloseChain();
    if (std::exchange(in_table_, false)) text_ += "}\n";
  }

  bool may_rewrite_;
  std::vector<std::pair<const char*, std::string>> names_;
  std::string text_;
  std::size_t rule_count_ = 0;
  bool in_table_ = false;
  bool in_chain_ = false;
};

void AcceptExcludedDestinations(Script& script, const Exclusions& excluded) {
  for (const Cidr& cidr : excluded.destinations) {
    script.Rule("{0} daddr {1} accept", FamilyWord(cidr.network()), cidr);
  }
}

// The proxy's DNS queries get a conntrack zone of their own. Otherwise one could be mistaken for an
// application's redirected query that had the same ports. Only the answers to these queries may
// enter that zone: any other packet would miss its own entry, and with it its NAT and its way
// through a stateful firewall. An answer is matched by its port alone, since other rules may
// rewrite either address.
void TrackOwnQueries(Script& script) {
  // A port leaves the set when its answer arrives, or when the proxy has stopped waiting.
  script.Declare(
      "set own_query_ports { type inet_service; size 65535; flags dynamic, timeout; timeout 10s; "
      "}");
  script.Chain("own_queries", "filter hook output priority -300");
  script.Rule(
      "oif != lo udp dport 53 {proxy} update @own_query_ports {{ udp sport }} ct zone set 1");
  script.Chain("own_answers", "filter hook prerouting priority -300");
  script.Rule(
      "iif != lo udp sport 53 udp dport @own_query_ports fib daddr type local "
      "ct zone set 1 delete @own_query_ports {{ udp dport }}");
}

// The proxy dials an application from its client's address, and the replies must stay here.
void KeepRepliesLocal(Script& script, std::uint32_t mark) {
  script.Chain(inpod::ZoneChain(mark), "filter hook output priority -301");
  script.Rule("meta mark {0} ct original zone set {1} meta mark set {2}", inpod::OnwardMark(mark),
              inpod::kOnwardZone, mark);
  script.Chain("keep_local", "route hook output priority -150");
  script.Rule(
      "{proxy} {syn} fib saddr type != local ct mark set ct mark & {keep} | {local} accept");
  script.Rule("{proxy} accept");
  script.Rule("{syn} ct status & dnat == 0 accept");  // It is yet to be diverted.
  script.Rule("ct mark & {mask} == {local} meta mark set {local}");
}

// A datagram's reply must come from the server's address, so queries are translated. The mark
// brings one to loopback even if its socket is bound to an interface, as for fe80::53%eth0.
void CaptureQueries(Script& script, const Plan& plan) {
  // The chain is there even if it is empty, so that translated connections stay translated.
  script.Chain("queries", "nat hook output priority -100");
  if (!plan.proxy.answers_dns) return;
  script.Rule("{proxy} accept");
  script.Rule("oif lo accept");
  script.RuleFor(plan.excluded.outbound_ports, "th dport {0} accept");
  AcceptExcludedDestinations(script, plan.excluded);
  script.Rule(
      "meta l4proto {{ tcp, udp }} th dport 53 ct mark set ct mark & {keep} | {local} "
      "meta mark set {local} redirect to :{dns_port}");
}

// The firewall is shown a query as the application sent it. The legs between the proxy and an
// application are shown with the proxy's ports, so that a rule for a port judges a connection once
// and in its own direction. Each change is undone after the firewall's chains.
void ShowToFirewall(Script& script, const ProxyPart& proxy) {
  const auto for_queries = [&](std::string_view rule) {
    if (proxy.dns_port == 0) return;
    for (const IpFamily& ip : kIpFamilies) {
      for (const char* protocol : {"udp", "tcp"}) {
        script.Rewrite(rule, ip.name, ip.loopback, protocol);
      }
    }
  };
  script.Chain("before_output", "filter hook output priority -99");
  script.Rewrite("{proxy} oif lo ct direction original tcp dport set {0}", kPlaintextPort);
  for_queries(
      "meta mark {local} ct status dnat {0} daddr {1} {2} dport {dns_port} "
      "{2} dport set 53 {0} daddr set ct original {0} daddr");
  script.Chain("after_output", "filter hook output priority 2000");
  script.Rewrite("{proxy} oif lo ct direction original tcp dport set ct reply proto-src");
  for_queries(
      "meta mark {local} ct status dnat ct reply {0} saddr {1} {2} dport 53 "
      "{2} dport set {dns_port} {0} daddr set {1}");

  script.Chain("before_input", "filter hook input priority -2000");
  script.Rule("iif != lo accept");
  script.Rewrite("{proxy} ct direction original tcp dport set {0}", kPlaintextPort);
  script.Rewrite("meta mark {{ {outbound}, {refused} }} ct direction original tcp dport set {0}",
                 kOutboundPort);
  script.Chain("after_input", "filter hook input priority 2000");
  script.Rewrite(
      "iif lo meta mark {{ {0}, {outbound}, {refused} }} ct direction original "
      "tcp dport set ct reply proto-src",
      proxy.mark);
}

// This comes after the firewall, so a port that it drops stays silent while the proxy is down.
void Refuse(Script& script, const ProxyPart& proxy) {
  script.Chain("refuse", "filter hook input priority 2001");
  script.Rule("meta mark {refused} meta l4proto tcp reject with tcp reset");
  if (proxy.dns_port != 0) {
    script.Rule(
        "iif lo ct status dnat meta l4proto {{ tcp, udp }} th dport {dns_port} "
        "socket transparent 0 reject");
  }
  // The proxy itself refuses to dial its usual ports, but it does not know these.
  if (proxy.carries_tcp() && proxy.outbound_port != kOutboundPort) {
    script.RuleFor(proxy.Ports(), "iif lo {proxy} {syn} tcp dport {0} reject with tcp reset");
  }
}

// These rules judge every packet, not only a connection's first. So one that began while they were
// away reaches a listener that does not know it, and is reset.
void CaptureOutbound(Script& script, const Exclusions& excluded) {
  script.Chain("outbound", "route hook output priority 2001");
  script.Rule("meta l4proto != tcp accept");
  script.Rule("{proxy} accept");
  script.Rule("meta mark & {mask} == {local} accept");
  script.Rule("oif lo accept");
  // No workload of a mesh has a link-local address.
  script.Rule("ip daddr 127.0.0.0/8 accept");
  script.Rule("ip6 daddr {{ ::1, fe80::/10 }} accept");
  script.Rule("tcp flags & rst == rst ct direction reply accept");
  // Ports are matched without connection tracking, which may take a session that it finds open for
  // one that its server began.
  script.RuleFor(excluded.inbound_ports, "tcp sport {0} {not_syn} accept");
  script.RuleFor(excluded.outbound_ports, "tcp dport {0} accept");
  AcceptExcludedDestinations(script, excluded);
  // Sockets that the first release accepted and handed over have no mark.
  script.Rule("tcp sport {{ {0}, {1} }} ct direction reply meta skuid 0 accept", kPlaintextPort,
              kHbonePort);
  // An application may dial from an excluded port, and then its later packets must stay here too.
  script.RuleFor(excluded.inbound_ports, "tcp sport {0} ct mark set ct mark & {keep} | {local}");
  script.Rule("meta mark set {outbound}");

  script.Chain("leaving", "filter hook postrouting priority 2000");
  script.Rule("meta l4proto != tcp accept");
  script.Rule("oif lo accept");
  script.Rule("{proxy} accept");
  // The routing rule is gone, or another has got ahead of it.
  script.Rule("meta mark {{ {local}, {outbound} }} drop");
  script.Rule("fib saddr type local meta mark set meta mark | {0} accept", kPassedBit);
  script.Rule("meta iifkind \"bridge\" meta mark set meta mark | {0}", kPassedBit);
}

// TPROXY takes only a transparent socket, so no other user's listener gets these packets.
void DivertTo(Script& script, std::string_view chain, std::uint16_t port) {
  script.Chain(chain);
  // A client may pick the port from which the proxy is connected to the application for it. The
  // input hook then gives its connection another, and these lookups must miss the application's
  // socket: the first by that other port, and the second, for the SYN, by the listener's.
  script.Rewrite("ct status snat tcp sport set ct reply proto-dst");
  script.Rule("meta l4proto tcp tproxy to :{0} accept", port);
  script.Rewrite(
      "{syn} ct direction original tcp dport set {0} tproxy to :{0} "
      "tcp dport set ct reply proto-src accept",
      port);
  script.Rewrite("{syn} ct direction original tcp dport set ct reply proto-src");
  script.Rule("{syn} meta mark set {refused}");
  script.Rule("accept");
}

void CaptureInbound(Script& script, const Plan& plan) {
  const ProxyPart& proxy = plan.proxy;
  DivertTo(script, "to_plaintext", proxy.plaintext_port);
  DivertTo(script, "to_hbone", proxy.hbone_port);

  script.Chain("from_loopback");
  script.Rule("meta mark {outbound} meta l4proto tcp tproxy to :{outbound_port} accept");
  script.Rule("meta mark {outbound} meta mark set {refused} accept");
  script.Rule("meta mark {published} goto to_plaintext");
  script.Rule("{proxy} ct direction original tcp dport {0} goto to_hbone", kHbonePort);
  script.Rule("accept");

  // A packet is judged by what its client dialled, before the machine's own rules translate that.
  script.Chain("before_dnat", "filter hook prerouting priority -101");
  script.Rule("meta l4proto != tcp accept");
  script.Rule("iif lo accept");
  script.Rule("{not_syn} ct status & dnat == 0 accept");
  script.RuleFor(plan.excluded.inbound_ports, "tcp dport {0} accept");
  script.Rule("ct direction original fib daddr type local meta mark set meta mark | {0}",
              kCapturedBit);

  script.Chain("translated");
  script.Rule("meta mark & {0} == 0 accept", kCapturedBit);
  script.Rule("meta mark set meta mark & {0}", ~kCapturedBit);
  script.Rule("tcp dport {0} fib daddr type local goto to_hbone", kHbonePort);
  script.Rule("fib daddr type local goto to_plaintext");
  script.Rule("ct mark set ct mark & {keep} | {0}", kPublishedConnection);
  script.Rule("{not_syn} meta mark set {local} goto to_plaintext");
  script.Rule("accept");

  // It comes after the firewall's reverse path filter, which our marks would mislead.
  script.Chain("inbound", "filter hook prerouting priority 2000");
  script.Rule("meta l4proto != tcp accept");
  script.Rule("iif lo goto from_loopback");
  script.Rule("ct mark & {mask} == {local} ct direction reply meta mark set {local} accept");
  script.Rule("ct direction reply accept");
  script.Rule("ct status dnat goto translated");
  script.Rule("meta mark set meta mark & {0}", ~kCapturedBit);
  script.RuleFor(plan.excluded.inbound_ports, "tcp dport {0} accept");
  script.Rule("fib daddr type != local accept");
  script.Rule("tcp dport {0} goto to_hbone", kHbonePort);
  if (!proxy.only_addresses.empty()) {
    for (const IpAddress& ip : proxy.only_addresses) {
      script.Rule("{0} daddr {1} goto to_plaintext", FamilyWord(ip), ip);
    }
    script.Rule("{syn} meta mark set {refused} accept");
  }
  script.Rule("goto to_plaintext");
}

// A port that the machine publishes by DNAT, as Docker does, is judged by the firewall's forward
// chains. So its SYN goes through those. Then a copy goes to the proxy, and the original goes on,
// so that its translation is recorded, with a source address that makes the server discard it.
void CapturePublishedPorts(Script& script) {
  for (const IpFamily& ip : kIpFamilies) {
    script.Table(ip.name);
    script.Chain("published", "filter hook forward priority 2000");
    script.Rewrite(
        "{published_connection} {syn} meta mark set {published} dup to {0} device lo accept",
        ip.loopback);
    script.Rule("{published_connection} meta l4proto tcp drop");
    // The proxy's replies would not match a masqueraded connection.
    script.Chain("keep_source", "nat hook postrouting priority 90");
    script.Rule("{published_connection} snat to {0} saddr", ip.name);
    script.Chain("spoil", "filter hook postrouting priority 2001");
    script.Rewrite("oif != lo meta mark {published} {0} saddr set {1}", ip.name, ip.loopback);
    // Docker's raw table drops what is addressed to a container and did not come from its bridge.
    for (const auto& [chain, priority] : {std::pair("before_raw", -301), {"after_raw", -299}}) {
      script.Chain(chain, fmt::format("filter hook prerouting priority {}", priority));
      script.Rewrite("iif lo meta mark {published} {0} daddr set {0} daddr ^ {1}", ip.name,
                     ip.disguise);
    }
  }
}

// This is FNV-1a. Every release must compute the same.
std::uint64_t Fingerprint(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) hash = (hash ^ static_cast<std::uint8_t>(c)) * 0x100000001b3;
  return hash;
}

std::string DropTable(std::string_view family, std::string_view name) {
  // Declaring the table first lets the deletion succeed when there is none.
  return fmt::format("table {0} {1}\ndelete table {0} {1}\n", family, name);
}

}  // namespace

std::string RulesetSeal(const Plan& plan, std::size_t rule_count) {
  return fmt::format("plan {:016x}, {} rules", Fingerprint(plan.ToString()), rule_count);
}

std::string RulesetRemoval() {
  std::string script = DropTable("inet", inpod::kZoneTable);
  for (const char* family : {"inet", "ip", "ip6"})
    script += DropTable(family, inpod::kMachineTable);
  return script;
}

std::string Ruleset(const Plan& plan, bool in_user_namespace) {
  Script script(plan.proxy, !in_user_namespace);
  if (plan.proxy.carries_tcp()) CapturePublishedPorts(script);
  script.Table("inet");
  if (plan.proxy.dns_port != 0) TrackOwnQueries(script);
  KeepRepliesLocal(script, plan.proxy.mark);
  CaptureQueries(script, plan);
  ShowToFirewall(script, plan.proxy);
  Refuse(script, plan.proxy);
  if (plan.proxy.carries_tcp()) {
    CaptureOutbound(script, plan.excluded);
    CaptureInbound(script, plan);
  }
  script.Chain("seal");
  script.Rule("return comment \"{0}\"", RulesetSeal(plan, script.rule_count() + 1));
  return RulesetRemoval() + script.Finish();
}

}  // namespace culvert::machine
