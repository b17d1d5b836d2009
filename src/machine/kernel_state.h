// What the kernel holds of the redirection, and of the network that it must fit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/address.h"
#include "base/error.h"
#include "machine/guard.h"
#include "machine/plan.h"

namespace culvert::machine {

// Our tc filters have this handle. The one on loopback, which holds the plan, is in a chain of this
// number, to which nothing jumps.
inline constexpr std::uint32_t kFilterHandle = 15008;

struct Filter {
  std::uint32_t priority = 0;
  Program program;
};

struct Interface {
  std::string name;
  int index = 0;
  bool loopback = false;
  // It is false for a port of a bridge or a bond, and for a veth pair that is down and whole,
  // one end of which is usually on its way to a container.
  bool needs_guard = false;
  bool up = false;
  std::vector<IpAddress> addresses;
  bool is_bridge = false;
  std::vector<Cidr> subnets;
  std::string qdisc;  // It is "clsact", "ingress", which has no way out, or empty.
  std::optional<Filter> filter;
  std::set<std::uint32_t> other_priorities;  // These are others' filters on the way out.
  bool has_ingress_filters = false;
  std::set<Family> local_routes;  // Our routing table has a route of these families on it.
};

struct RoutingRule {
  Family family = Family::kV4;
  std::uint32_t priority = 0;
  bool ours = false;
  bool by_kernel = false;  // systemd-networkd deletes the others.
};

struct Tables {
  std::size_t rule_count = 0;
  std::string comments;  // They are not decoded, only joined.
  bool dormant = false;
};

struct KernelState {
  std::optional<Plan> plan;
  std::vector<Interface> interfaces;
  std::vector<RoutingRule> routing_rules;
  Result<Tables> tables;           // Reading them needs CAP_NET_ADMIN.
  bool in_user_namespace = false;  // The machine is an unprivileged container.

  // Returns the addresses from which packets can leave, sorted.
  [[nodiscard]] std::vector<IpAddress> Addresses() const;
};

[[nodiscard]] bool IsLinkLocal(const IpAddress& ip);

// Returns nullopt if no redirection is installed. It is cheap, and needs no privilege.
[[nodiscard]] Result<std::optional<Plan>> ReadStoredPlan();
[[nodiscard]] Result<KernelState> ReadKernelState();

}  // namespace culvert::machine
