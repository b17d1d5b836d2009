#include "machine/differences.h"

#include <algorithm>
#include <set>
#include <utility>

#include "machine/marks.h"
#include "machine/ruleset.h"

namespace culvert::machine {
namespace {

using Kind = Difference::Kind;

// This is just before the main table's rule.
constexpr std::uint32_t kLatestRulePriority = 32764;
// An interface's route comes after loopback's, which has IPv6's default metric of 1024.
constexpr int kInterfaceMetric = 2000;

const char* FamilyOption(Family family) { return family == Family::kV4 ? "-4" : "-6"; }

bool HasAddressOf(const Interface& interface, Family family) {
  return std::ranges::count(interface.addresses, family, &IpAddress::family) > 0;
}

Step RuleStep(const char* verb, Family family, std::uint32_t priority) {
  return {{"ip", FamilyOption(family), "rule", verb, "priority", std::to_string(priority), "fwmark",
           fmt::format("{:#x}/{:#x}", kLocalMark, kLocalMask), "table",
           std::to_string(kLocalTable)}};
}

// systemd-networkd deletes the rules and routes that it did not make, unless they are the kernel's.
Step AsKernel(Step step) {
  step.command.insert(step.command.end(), {"protocol", "kernel"});
  return step;
}

Step RouteStep(Family family, const Interface& interface) {
  Step step{{"ip", FamilyOption(family), "route", "replace", "local", "default", "dev",
             interface.name, "table", std::to_string(kLocalTable)}};
  if (!interface.loopback) {
    step.command.insert(step.command.end(),
                        {"metric", std::to_string(kInterfaceMetric + interface.index)});
  }
  return AsKernel(std::move(step));
}

// Our rule must come before every other, such as those of source routing. It stays as late as that
// allows, because a rule that is added without a priority gets the one before the first.
void CompareRule(const KernelState& state, Family family, std::vector<Difference>& found) {
  std::uint32_t latest = kLatestRulePriority;
  std::vector<RoutingRule> ours;
  for (const RoutingRule& rule : state.routing_rules) {
    if (rule.family != family) continue;
    if (rule.ours) ours.push_back(rule);
    if (!rule.ours && rule.priority > 0) latest = std::min(latest, rule.priority - 1);
  }
  Difference difference{ours.empty() ? Kind::kLoss : Kind::kUpkeep,
                        fmt::format("the IPv{} routing rule is {}", family == Family::kV4 ? 4 : 6,
                                    ours.empty() ? "gone" : "out of place")};
  const auto good = std::ranges::find_if(
      ours, [&](const RoutingRule& rule) { return rule.by_kernel && rule.priority <= latest; });
  if (good == ours.end()) {
    difference.steps.push_back(AsKernel(RuleStep("add", family, latest)));
  } else {
    ours.erase(good);
  }
  for (const RoutingRule& rule : ours) {
    difference.steps.push_back(RuleStep("delete", family, rule.priority));
  }
  if (!difference.steps.empty()) found.push_back(std::move(difference));
}

// A socket that is bound to an interface can use only that interface's route.
void CompareRouting(const KernelState& state, std::vector<Difference>& found) {
  for (const Family family : {Family::kV4, Family::kV6}) {
    bool in_use = false;
    for (const Interface& interface : state.interfaces) {
      if (!interface.up || !HasAddressOf(interface, family)) continue;
      in_use = true;
      if (interface.local_routes.contains(family)) continue;
      if (!interface.loopback && !interface.needs_guard) continue;
      found.push_back(
          {interface.loopback ? Kind::kLoss : Kind::kUpkeep,
           fmt::format("routing table {} has no route on {}", kLocalTable, interface.name),
           {RouteStep(family, interface)}});
    }
    if (in_use) CompareRule(state, family, found);
  }
}

Step FilterStep(const char* verb, const Interface& interface, std::uint32_t priority) {
  return {{"tc", "filter", verb, "dev", interface.name, "egress", "chain",
           std::to_string(interface.loopback ? kFilterHandle : 0), "protocol", "all", "priority",
           std::to_string(priority), "handle", std::to_string(kFilterHandle), "bpf"}};
}

std::vector<Step> StepsToAttach(const Interface& interface, const Program& program) {
  std::vector<Step> steps;
  if (interface.qdisc.empty()) {
    steps.push_back({{"tc", "qdisc", "add", "dev", interface.name, "clsact"}});
  }
  std::uint32_t priority = 1;
  while (interface.other_priorities.contains(priority)) ++priority;
  Step& attach = steps.emplace_back(
      FilterStep("replace", interface, interface.filter ? interface.filter->priority : priority));
  attach.command.insert(attach.command.end(), {"direct-action", "bytecode", Bytecode(program)});
  return steps;
}

Step StepToDetach(const Interface& interface) {
  if (interface.qdisc != "clsact" || interface.has_ingress_filters ||
      !interface.other_priorities.empty()) {
    return FilterStep("delete", interface, interface.filter->priority);
  }
  return {{"tc", "qdisc", "delete", "dev", interface.name, "clsact"}};
}

// A bridge's subnets count too, since a container's replies to a tunnel are meant for the proxy.
std::vector<Cidr> GuardedSources(const KernelState& state) {
  const std::vector<IpAddress> addresses = state.Addresses();
  if (std::ranges::all_of(addresses, IsLinkLocal)) return {};  // The real ones are yet to come.
  std::set<Cidr> sources;
  for (const IpAddress& ip : addresses) sources.insert(*Cidr::Make(ip, ip.bit_count()));
  for (const Interface& interface : state.interfaces) {
    for (const Cidr& subnet : interface.subnets) {
      if (interface.is_bridge && !IsLinkLocal(subnet.network())) sources.insert(subnet);
    }
  }
  return {sources.begin(), sources.end()};
}

void CompareGuards(const KernelState& state, const Plan& plan, std::vector<Difference>& found) {
  const Result<Program> guard = GuardProgram(plan, GuardedSources(state));
  for (const Interface& interface : state.interfaces) {
    if (interface.loopback) continue;
    const auto unguarded = [&](std::string_view cause, std::vector<Step> steps = {}) {
      found.push_back({Kind::kUnguarded,
                       fmt::format("{} would be open if the nftables rules were flushed: {}",
                                   interface.name, cause),
                       std::move(steps)});
    };
    if (!interface.needs_guard || !plan.proxy.carries_tcp()) {
      if (!interface.filter) continue;
      found.push_back({Kind::kUpkeep,
                       fmt::format("{} needs no guard", interface.name),
                       {StepToDetach(interface)}});
    } else if (!guard) {
      // An older guard might hold back the proxy, or a port that is excluded now.
      unguarded(guard.error().message,
                interface.filter ? std::vector{StepToDetach(interface)} : std::vector<Step>());
    } else if (interface.qdisc == "ingress") {
      unguarded("its ingress qdisc leaves no room for the guard; use clsact in its place");
    } else if (!interface.filter || Bytecode(interface.filter->program) != Bytecode(*guard)) {
      unguarded(interface.filter ? "its guard is out of date" : "it has no guard",
                StepsToAttach(interface, *guard));
    }
  }
}

void CompareTables(const KernelState& state, const Plan& plan, std::vector<Difference>& found) {
  const Tables tables = state.tables.value_or(Tables());
  if (!tables.dormant && tables.comments.contains(RulesetSeal(plan, tables.rule_count))) return;
  found.push_back({Kind::kLoss,
                   tables.rule_count == 0 ? "the nftables rules are gone"
                                          : "the nftables rules have been changed",
                   {{{"nft", Ruleset(plan, state.in_user_namespace)}}}});
}

}  // namespace

std::vector<Difference> Differences(const KernelState& state, const Plan& plan) {
  std::vector<Difference> found;
  CompareRouting(state, found);
  const auto loopback = std::ranges::find(state.interfaces, true, &Interface::loopback);
  if (state.plan != plan && loopback != state.interfaces.end()) {
    found.push_back({Kind::kLoss, "the plan of the rules is not stored",
                     StepsToAttach(*loopback, ProgramHolding(plan.ToString()))});
  }
  CompareGuards(state, plan, found);
  CompareTables(state, plan, found);
  return found;
}

// The plan, which is on the first interface, goes first, so that no proxy puts the rest back.
std::vector<Step> RemovalSteps(const KernelState& state) {
  std::vector<Step> steps;
  for (const Interface& interface : state.interfaces) {
    if (interface.filter) steps.push_back(StepToDetach(interface));
  }
  steps.push_back({{"nft", RulesetRemoval()}});
  for (const RoutingRule& rule : state.routing_rules) {
    if (rule.ours) steps.push_back(RuleStep("delete", rule.family, rule.priority));
  }
  for (const Family family : {Family::kV4, Family::kV6}) {
    steps.push_back(
        {{"ip", FamilyOption(family), "route", "flush", "table", std::to_string(kLocalTable)},
         /*may_fail=*/true});
  }
  return steps;
}

}  // namespace culvert::machine
