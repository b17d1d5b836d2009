#include "machine/redirection.h"

#include <gtest/gtest.h>

namespace culvert::machine {
namespace {

config::Environment Dedicated(const std::string& mark) {
  return config::Environment({{"PROXY_MODE", "dedicated"},
                              {"PROXY_WORKLOAD_INFO", "default/machine/machine"},
                              {"PACKET_MARK", mark}});
}

TEST(Redirection, TheRulesComeLastAndHoldTheMarkAndTheExclusions) {
  config::Environment env = Dedicated("4242");
  const Exclusions exclusions{{22}, {}, {Cidr::Parse("192.0.2.0/24").value()}};
  const Step last = InstallationSteps(env, exclusions).value().back();
  ASSERT_EQ(last.command.front(), "nft");
  for (const char* rule :
       {"meta mark 4242 accept", "tcp dport 22 accept", "ip daddr 192.0.2.0/24 accept"}) {
    EXPECT_TRUE(last.command.back().contains(rule)) << rule;
  }
}

TEST(Redirection, NeedsAMark) {
  config::Environment env = Dedicated("0");
  EXPECT_TRUE(InstallationSteps(env, {}).error().message.contains("PACKET_MARK"));
}

TEST(Steps, StopAtTheFirstFailureThatIsNotAllowed) {
  EXPECT_TRUE(RunSteps({{.command = {"false"}, .may_fail = true}, {.command = {"true"}}}));
  const Result<> ran = RunSteps({{.command = {"false"}}, {.command = {"/nonexistent"}}});
  EXPECT_TRUE(ran.error().message.starts_with("false failed"));
}

}  // namespace
}  // namespace culvert::machine
