#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/text.h"
#include "machine/differences.h"
#include "machine/guard.h"
#include "machine/options.h"
#include "machine/ruleset.h"
#include "machine/spare_ports.h"

namespace culvert::machine {
namespace {

using Ports = std::vector<std::uint16_t>;

struct Reading {
  Plan plan;
  std::string faults;
};

Reading ReadWith(config::Environment::Variables variables, const ExclusionOptions& options = {},
                 const std::optional<Plan>& in_force = std::nullopt) {
  variables.insert({{"PROXY_MODE", "dedicated"},
                    {"PROXY_WORKLOAD_INFO", "default/machine/machine"},
                    {"PACKET_MARK", "4242"}});
  config::Environment env(std::move(variables));
  Reading reading{ReadPlan(env, config::ReadSettings(env), options, {22, 2222}, in_force)};
  for (const std::string& fault : env.faults()) reading.faults += fault + '\n';
  return reading;
}

TEST(RedirectOptions, GiveTheseExclusions) {
  const Ports usual = {22, 2222, 15020, 15021};
  const Cidr net = Cidr::Parse("192.0.2.0/24").value();
  const std::vector<std::pair<std::string, Exclusions>> cases = {
      {"", {usual, {22, 2222}}},
      {"--exclude-outbound=192.0.2.0/24", {usual, {22, 2222}, {net}}},
      {"--exclude-inbound-ports=80", {{80}, {}}},
      {"--exclude-inbound-ports=", {}},
      {"--exclude-inbound-ports 22, 80 --exclude-inbound-ports='443,80'", {{22, 80, 443}, {22}}},
      {"--exclude-outbound-ports= --exclude-outbound 192.0.2.0/24", {usual, {}, {net}}},
      {"--exclude-outbound-ports=2049", {usual, {2049}}}};
  for (const auto& [text, expected] : cases) {
    const Reading reading = ReadWith({{"REDIRECT_OPTIONS", text}});
    EXPECT_EQ(reading.plan.excluded, expected) << text;
    EXPECT_EQ(reading.faults, "") << text;
  }
}

TEST(RedirectOptions, TheCommandLineOverridesOnlyTheListsThatItGives) {
  const Reading reading =
      ReadWith({{"REDIRECT_OPTIONS", "--exclude-inbound-ports=80 --exclude-outbound-ports=81"}},
               {.inbound_ports = Ports{443}});
  EXPECT_EQ(reading.plan.excluded, (Exclusions{{443}, {81}}));
}

TEST(RedirectOptions, AMistakeKeepsTheExclusionsInForceOrElseSsh) {
  const config::Environment::Variables slip = {
      {"REDIRECT_OPTIONS", "--exclude-inbound-ports=80,2z"}};
  const Reading at_boot = ReadWith(slip);
  EXPECT_TRUE(at_boot.faults.contains("\"2z\" is not a port"));
  EXPECT_EQ(at_boot.plan.excluded, (Exclusions{{80, 22, 2222}, {22, 2222}}));
  const Plan in_force{.excluded = {{7}, {8}}};
  EXPECT_EQ(ReadWith(slip, {}, in_force).plan.excluded, in_force.excluded);
}

TEST(RedirectOptions, WhatIsBeyondALimitIsNamedAndNotExcluded) {
  ExclusionOptions options{.inbound_ports = Ports(129, 9)};
  options.destinations.emplace(400, Cidr::Parse("192.0.2.0/24").value());
  const Reading reading = ReadWith({}, options);
  EXPECT_TRUE(reading.faults.contains("only 128 ports") && reading.faults.contains("4800"));
  EXPECT_EQ(reading.plan.excluded.inbound_ports.size(), 128U);
  EXPECT_EQ(reading.plan.excluded.destinations.size(), 4800U / 13);
}

TEST(RedirectOptions, AnUnusableMarkIsNamedAndReplaced) {
  EXPECT_EQ(ReadWith({}).plan.proxy.mark, 4242U);
  for (const char* mark : {"0", "273", "soon"}) {
    const Reading reading = ReadWith({{"PACKET_MARK", mark}});
    EXPECT_TRUE(reading.faults.contains("PACKET_MARK")) << mark;
    EXPECT_EQ(reading.plan.proxy.mark, kUsualMark) << mark;
  }
}

TEST(SshPorts, ANewOneJoinsOnlyTheListsThatWereNotGiven) {
  const auto after_move = [](const std::string& options) {
    Plan plan = ReadWith({{"REDIRECT_OPTIONS", options}}).plan;
    FollowSsh(plan, {822});
    return plan.excluded;
  };
  EXPECT_EQ(after_move(""), (Exclusions{{22, 2222, 15020, 15021, 822}, {22, 2222, 822}}));
  EXPECT_EQ(after_move("--exclude-inbound-ports=22"), (Exclusions{{22}, {22}}));
  EXPECT_EQ(after_move("--exclude-outbound-ports=7").outbound_ports, Ports{7});
}

TEST(SshPorts, ComeFromSshdsConfiguration) {
  const std::string directory = testing::TempDir() + "ssh-" + std::to_string(::getpid());
  EXPECT_EQ(SshPorts(directory), Ports{22});
  std::filesystem::create_directories(directory + "/sshd_config.d");
  std::ofstream(directory + "/sshd_config")
      << "#Port 1\n  port\t2222 # moved\r\nListenAddress ::2\nListenAddress [::1]:2200\n"
         "ListenAddress 10.0.0.3\nGatewayPorts 4\n";
  std::ofstream(directory + "/sshd_config.d/a.conf") << "Port=822\nPort 22\n";
  std::ofstream(directory + "/sshd_config.d/a.conf.old") << "Port 5\n";
  EXPECT_EQ(SshPorts(directory), (Ports{22, 822, 2200, 2222}));
  std::filesystem::remove_all(directory);
}

// Later releases must go on reading this text, and computing this seal.
TEST(StoredPlan, IsReadBackWhole) {
  const std::string text =
      "mark=1337 outbound=15001 plaintext=15006 hbone=15008 dns=15053 answers-dns=1 "
      "only=192.0.2.1,2001:db8::1 inbound-ports=22,80 outbound-ports=22 destinations=10.0.0.0/8 "
      "inbound-ssh=0 outbound-ssh=1";
  const Plan plan = Plan::Parse(text + " later=word").value();
  EXPECT_EQ(plan.ToString(), text);
  EXPECT_EQ(RulesetSeal(plan, 7), "plan 98200bc1e96c8abc, 7 rules");
  for (std::size_t cut = 0; cut < 4; ++cut) {
    EXPECT_EQ(TextHeldBy(ProgramHolding(text.substr(cut))), Trim(text.substr(cut)));
  }
  EXPECT_FALSE(Plan::Parse(text + " mark=x"));
}

TEST(SparePorts, ASuccessorFindsItsPredecessors) {
  const inpod::ListenerOptions usual{.dns = inpod::DnsEndpoint()};
  EXPECT_EQ(ProxyPart::Of(1, OnPortsOf(ProxyPart::Of(1, usual), usual)), ProxyPart::Of(1, usual));
  for (const std::uint64_t seed : {0UL, 1133UL, ~0UL}) {
    const ProxyPart spare = ProxyPart::Of(1, OnSparePorts(usual, seed));
    EXPECT_GE(std::ranges::min(spare.Ports()), 61000);
    EXPECT_EQ(spare.Ports().size(), 4U);
    EXPECT_EQ(ProxyPart::Of(1, OnPortsOf(spare, usual)), spare);
  }
}

TEST(Differences, NameAnInterfaceThatCannotBeGuarded) {
  const Plan plan = ReadWith({}).plan;
  KernelState state{.plan = plan,
                    .interfaces = {{.name = "eth0", .needs_guard = true, .qdisc = "ingress"}}};
  const Difference ingress = Differences(state, plan).front();
  EXPECT_EQ(ingress.kind, Difference::Kind::kUnguarded);
  EXPECT_TRUE(ingress.text.contains("clsact") && ingress.steps.empty());
  for (int i = 1; i <= 300; ++i) {
    state.interfaces[0].addresses.push_back(*IpAddress::Parse(fmt::format("2001:db8::{}", i)));
  }
  EXPECT_TRUE(Differences(state, plan).front().text.contains("300 addresses are too many"));
}

TEST(Ruleset, RewritesNoHeaderInAUserNamespace) {
  const Plan plan = ReadWith({}).plan;
  for (const char* rewriting : {"port set ", "addr set ", "dup to "}) {
    EXPECT_TRUE(Ruleset(plan, /*in_user_namespace=*/false).contains(rewriting)) << rewriting;
    EXPECT_FALSE(Ruleset(plan, /*in_user_namespace=*/true).contains(rewriting)) << rewriting;
  }
}

TEST(Steps, GoOnAfterAFailureAndReturnTheFirst) {
  EXPECT_TRUE(RunSteps({{.command = {"false"}, .may_fail = true}, {.command = {"true"}}}));
  const std::string trace = testing::TempDir() + "step-" + std::to_string(::getpid());
  const Result<> ran = RunSteps({{{"false"}}, {{"/nonexistent"}}, {{"touch", trace}}});
  EXPECT_TRUE(ran.error().message.starts_with("false failed"));
  EXPECT_TRUE(std::filesystem::remove(trace));
}

}  // namespace
}  // namespace culvert::machine
