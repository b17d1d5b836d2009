#include "machine/kernel_state.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/fib_rules.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/nsfs.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <string_view>

#include "base/unique_fd.h"
#include "inpod/netlink.h"
#include "inpod/onward_zone.h"
#include "machine/marks.h"

namespace culvert::machine {
namespace {

using inpod::AskKernel;
using inpod::BytesOf;
using Interfaces = std::map<int, Interface>;

constexpr int kLoopbackIndex = 1;

template <typename Header>
auto DumpRouting(unsigned type, const Header& header = {}) {
  return AskKernel<Header>({.protocol = NETLINK_ROUTE, .type = type, .header = BytesOf(header)});
}

auto DumpFilters(int interface, std::uint32_t direction) {
  return DumpRouting(RTM_GETTFILTER, tcmsg{.tcm_ifindex = interface,
                                           .tcm_parent = TC_H_MAKE(TC_H_CLSACT, direction)});
}

std::optional<Family> FamilyOfDomain(unsigned domain) {
  if (domain != AF_INET && domain != AF_INET6) return std::nullopt;
  return domain == AF_INET ? Family::kV4 : Family::kV6;
}

Result<> ReadEgressFilters(Interface& interface) {
  const auto filters = DumpFilters(interface.index, TC_H_MIN_EGRESS);
  if (!filters) return std::unexpected(filters.error());
  for (const auto& filter : *filters) {
    const tcmsg header = filter.header();
    const std::uint32_t priority = TC_H_MAJ(header.tcm_info) >> 16U;
    if (header.tcm_handle == kFilterHandle && filter.Text({TCA_KIND}) == "bpf") {
      const Bytes code = filter.Find({TCA_OPTIONS, TCA_BPF_OPS});
      interface.filter = {.priority = priority};
      for (std::size_t at = 0; at < code.size(); at += sizeof(sock_filter)) {
        interface.filter->program.push_back(inpod::ReadAs<sock_filter>(code.subspan(at)));
      }
    } else if (header.tcm_handle != 0) {  // Zero heads each priority's filters, ours included.
      interface.other_priorities.insert(priority);
    }
  }
  return {};
}

Result<> ReadLinks(Interfaces& interfaces) {
  const auto links = DumpRouting<ifinfomsg>(RTM_GETLINK);
  if (!links) return std::unexpected(links.error());
  for (const auto& link : *links) {
    const ifinfomsg header = link.header();
    const bool loopback = (header.ifi_flags & IFF_LOOPBACK) != 0;
    const bool up = (header.ifi_flags & IFF_UP) != 0;
    const bool is_port =
        link.Number(IFLA_MASTER) != 0 && link.Text({IFLA_LINKINFO, IFLA_INFO_SLAVE_KIND}) != "vrf";
    const bool unplaced = !up && link.Text({IFLA_LINKINFO, IFLA_INFO_KIND}) == "veth" &&
                          link.Find({IFLA_LINK_NETNSID}).empty();
    interfaces[header.ifi_index] = {
        .name = std::string(link.Text({IFLA_IFNAME})),
        .index = header.ifi_index,
        .loopback = loopback,
        .needs_guard = !loopback && !is_port && !unplaced,
        .up = up,
        .is_bridge = link.Text({IFLA_LINKINFO, IFLA_INFO_KIND}) == "bridge"};
  }
  return {};
}

Result<> ReadInterfaceAddresses(Interfaces& interfaces) {
  const auto addresses = DumpRouting<ifaddrmsg>(RTM_GETADDR);
  if (!addresses) return std::unexpected(addresses.error());
  for (const auto& address : *addresses) {
    // On a point-to-point link, IFA_ADDRESS is the peer's.
    auto ip = IpAddress::FromBytes(address.Find({IFA_LOCAL}));
    if (!ip) ip = IpAddress::FromBytes(address.Find({IFA_ADDRESS}));
    const auto found = interfaces.find(static_cast<int>(address.header().ifa_index));
    if (!ip || found == interfaces.end()) continue;
    found->second.addresses.push_back(*ip);
    if (const auto subnet = Cidr::Make(*ip, address.header().ifa_prefixlen)) {
      found->second.subnets.push_back(*subnet);
    }
  }
  return {};
}

Result<> ReadTrafficControl(Interfaces& interfaces) {
  const auto qdiscs = DumpRouting<tcmsg>(RTM_GETQDISC);
  if (!qdiscs) return std::unexpected(qdiscs.error());
  for (const auto& qdisc : *qdiscs) {
    const auto found = interfaces.find(qdisc.header().tcm_ifindex);
    if (qdisc.header().tcm_parent != TC_H_CLSACT || found == interfaces.end()) continue;
    Interface& interface = found->second;
    interface.qdisc = qdisc.Text({TCA_KIND});
    if (Result<> read = ReadEgressFilters(interface); !read) return read;
    const auto ingress = DumpFilters(interface.index, TC_H_MIN_INGRESS);
    if (!ingress) return std::unexpected(ingress.error());
    interface.has_ingress_filters = interface.qdisc == "clsact" && !ingress->empty();
  }
  return {};
}

Result<> ReadLocalRoutes(Interfaces& interfaces) {
  for (const Family family : {Family::kV4, Family::kV6}) {
    const rtmsg header{.rtm_family = static_cast<std::uint8_t>(SocketDomain(family))};
    const auto routes = AskKernel<rtmsg>({.protocol = NETLINK_ROUTE,
                                          .type = RTM_GETROUTE,
                                          .header = BytesOf(header),
                                          .filter_type = RTA_TABLE,
                                          .filter = BytesOf(kLocalTable)});
    if (!routes && routes.error().code == ENOENT) continue;
    if (!routes) return std::unexpected(routes.error());
    for (const auto& route : *routes) {
      const auto found = interfaces.find(static_cast<int>(route.Number(RTA_OIF)));
      if (route.Number(RTA_TABLE) == kLocalTable &&
          route.header().rtm_family == header.rtm_family &&
          route.header().rtm_protocol == RTPROT_KERNEL && found != interfaces.end()) {
        found->second.local_routes.insert(family);
      }
    }
  }
  return {};
}

Result<std::vector<RoutingRule>> ReadRoutingRules() {
  const auto replies = DumpRouting<fib_rule_hdr>(RTM_GETRULE);
  if (!replies) return std::unexpected(replies.error());
  std::vector<RoutingRule> rules;
  for (const auto& rule : *replies) {
    const std::optional<Family> family = FamilyOfDomain(rule.header().family);
    if (!family) continue;
    rules.push_back(
        {.family = *family,
         .priority = rule.Number(FRA_PRIORITY),
         .ours = rule.Number(FRA_TABLE) == kLocalTable && rule.Number(FRA_FWMARK) == kLocalMark,
         .by_kernel = inpod::ReadAs<std::uint8_t>(rule.Find({FRA_PROTOCOL})) == RTPROT_KERNEL});
  }
  return rules;
}

auto DumpNftables(nf_tables_msg_types type, const nfgenmsg& family = {}, Bytes table = {}) {
  return AskKernel<nfgenmsg>({.protocol = NETLINK_NETFILTER,
                              .type = (NFNL_SUBSYS_NFTABLES << 8U) | unsigned{type},
                              .header = BytesOf(family),
                              .filter_type = NFTA_RULE_TABLE,
                              .filter = table});
}

// Each family is asked by itself: a dump of all of them stops at the first table with the name.
Result<Tables> ReadTables() {
  const auto all = DumpNftables(NFT_MSG_GETTABLE);
  if (!all) return FailWith("read the nftables rules", all.error());
  Tables tables;
  for (const auto& table : *all) {
    if (table.Text({NFTA_TABLE_NAME}) != inpod::kMachineTable) continue;
    tables.dormant |= (ntohl(table.Number(NFTA_TABLE_FLAGS)) & NFT_TABLE_F_DORMANT) != 0;
    const nfgenmsg family{.nfgen_family = table.header().nfgen_family};
    const auto rules = DumpNftables(NFT_MSG_GETRULE, family, table.Find({NFTA_TABLE_NAME}));
    if (!rules) return FailWith("read the nftables rules", rules.error());
    tables.rule_count += rules->size();
    for (const auto& rule : *rules) tables.comments += AsText(rule.Find({NFTA_RULE_USERDATA}));
  }
  return tables;
}

bool InUserNamespace() {
  constexpr ino_t kInitialUserNamespace = 0xEFFFFFFD;  // The kernel's PROC_USER_INIT_INO.
  const UniqueFd network(::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
  const UniqueFd owner(::ioctl(network.get(), NS_GET_USERNS));
  struct stat status{};
  return ::fstat(owner.get(), &status) == 0 && status.st_ino != kInitialUserNamespace;
}

// A plan that cannot be read counts as none, so that installing replaces it.
std::optional<Plan> PlanOn(const Interface& loopback) {
  if (!loopback.filter) return std::nullopt;
  Result<Plan> plan = Plan::Parse(TextHeldBy(loopback.filter->program));
  return plan ? std::optional(std::move(*plan)) : std::nullopt;
}

}  // namespace

bool IsLinkLocal(const IpAddress& ip) {
  return Cidr::Parse(ip.family() == Family::kV4 ? "169.254.0.0/16" : "fe80::/10")->Contains(ip);
}

std::vector<IpAddress> KernelState::Addresses() const {
  std::set<IpAddress> all;
  for (const Interface& interface : interfaces) {
    if (!interface.loopback && !interface.needs_guard) continue;
    for (const IpAddress& ip : interface.addresses) {
      if (!ip.IsLoopback()) all.insert(ip);
    }
  }
  return {all.begin(), all.end()};
}

Result<std::optional<Plan>> ReadStoredPlan() {
  Interface loopback{.index = kLoopbackIndex};
  if (const Result<> read = ReadEgressFilters(loopback); !read)
    return std::unexpected(read.error());
  return PlanOn(loopback);
}

Result<KernelState> ReadKernelState() {
  Interfaces interfaces;
  for (const auto read : {ReadLinks, ReadInterfaceAddresses, ReadTrafficControl, ReadLocalRoutes}) {
    if (const Result<> done = read(interfaces); !done) {
      return FailWith("read the interfaces", done.error());
    }
  }
  Result<std::vector<RoutingRule>> rules = ReadRoutingRules();
  if (!rules) return FailWith("read the routing rules", rules.error());
  KernelState state{.routing_rules = std::move(*rules),
                    .tables = ReadTables(),
                    .in_user_namespace = InUserNamespace()};
  for (auto& [index, interface] : interfaces) {
    if (interface.loopback) state.plan = PlanOn(interface);
    state.interfaces.push_back(std::move(interface));
  }
  return state;
}

}  // namespace culvert::machine
