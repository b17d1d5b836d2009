#include "cli/command_line.h"

#include <gtest/gtest.h>

namespace culvert::cli {
namespace {

using Words = std::vector<std::string>;

template <typename Parsed>
Parsed Parse(const Words& arguments) {
  const Result<Command> command = ParseCommandLine(arguments);
  EXPECT_TRUE(command) << command.error().message;
  return std::get<Parsed>(command.value());
}

TEST(CommandLine, TheProxyIsTheDefaultAndIgnoresALaunchersWords) {
  for (const Words& words : {Words{}, Words{"proxy"}, Words{"proxy", "ztunnel"},
                             Words{"proxy", "status", "--domain", "x", "-v", "--", "version"}}) {
    EXPECT_TRUE(std::holds_alternative<ProxyCommand>(ParseCommandLine(words).value()));
  }
}

TEST(CommandLine, TheProxyIgnoresWordsThatOnlyResembleHelp) {
  for (const std::string word : {"-host", "-hostname", "--help=x"}) {
    EXPECT_TRUE(std::holds_alternative<ProxyCommand>(ParseCommandLine({"proxy", word}).value()));
  }
}

TEST(CommandLine, HelpWinsOverAMistakeBesideIt) {
  const std::string text = Parse<HelpCommand>({"status", "--help"}).text;
  EXPECT_EQ(Parse<HelpCommand>({"status", "--admin-port", "--help"}).text, text);
  EXPECT_EQ(Parse<HelpCommand>({"status", "--admin-port=x", "-h"}).text, text);
}

TEST(CommandLine, StraySeparatorsAreRefused) {
  for (const Words& words : {Words{"version", "--", "--", "--"}, Words{"version", "++", "--", "--"},
                             Words{"check", "a", "--", "--", "--"}}) {
    EXPECT_FALSE(ParseCommandLine(words));
  }
}

TEST(CommandLine, AValueCannotTurnADryRunIntoARealOne) {
  for (const std::string flag : {"--dry-run=no", "--dry-run=0", "--json=false"}) {
    EXPECT_FALSE(ParseCommandLine({"redirect", "remove", "--dry-run", flag})) << flag;
  }
}

TEST(CommandLine, OptionsMayComeAnywhereInEitherForm) {
  const auto explain =
      Parse<QueryCommand>({"explain", "--admin-port", "9", "a/b", "--json", "[::1]:80"});
  EXPECT_EQ(explain.target, "/explain?from=a/b&to=%5B::1%5D:80");
  EXPECT_TRUE(explain.json);
  EXPECT_EQ(explain.admin_port, 9);
  const auto status = Parse<QueryCommand>({"status", "--admin-port=7", "--admin-port=8"});
  EXPECT_EQ(status.target, "/status");
  EXPECT_FALSE(status.json);
  EXPECT_EQ(status.admin_port, 8);
}

TEST(CommandLine, ReloadTakesAProcessAndATimeout) {
  EXPECT_EQ(Parse<ReloadCommand>({"reload", "12"}).predecessor, 12);
  EXPECT_EQ(Parse<ReloadCommand>({"reload", "12"}).start_timeout, std::chrono::seconds(60));
  EXPECT_EQ(Parse<ReloadCommand>({"reload", "12", "2m"}).start_timeout, std::chrono::minutes(2));
}

TEST(CommandLine, ExclusionsAddUpAndMayBeEmpty) {
  const auto redirect =
      Parse<RedirectCommand>({"redirect", "install", "--exclude-inbound-ports=22, 80",
                              "--exclude-inbound-ports=443", "--exclude-outbound=", "--dry-run"});
  EXPECT_EQ(redirect.action, RedirectCommand::Action::kInstall);
  EXPECT_TRUE(redirect.dry_run);
  EXPECT_EQ(redirect.exclusions.inbound_ports, (std::vector<std::uint16_t>{22, 80, 443}));
  EXPECT_TRUE(redirect.exclusions.destinations.value().empty());
  EXPECT_FALSE(redirect.exclusions.outbound_ports);
  EXPECT_EQ(Parse<RedirectCommand>({"redirect", "remove"}).action,
            RedirectCommand::Action::kRemove);
  EXPECT_EQ(Parse<RedirectCommand>({"redirect", "repair"}).action,
            RedirectCommand::Action::kRepair);
}

TEST(CommandLine, AFileMayHaveTheNameOfACommand) {
  EXPECT_EQ(Parse<CheckCommand>({"check", "status"}).file, "status");
  EXPECT_EQ(Parse<CheckCommand>({"check"}).file, std::nullopt);
}

TEST(CommandLine, VersionIsAlsoAnOption) {
  EXPECT_TRUE(Parse<VersionCommand>({"--version", "--json"}).json);
}

TEST(CommandLine, HelpIsBothACommandAndAnOption) {
  const std::string overview = Parse<HelpCommand>({"help"}).text;
  EXPECT_TRUE(overview.contains("Commands:\n  proxy"));
  EXPECT_EQ(Parse<HelpCommand>({"-h"}).text, overview);
  for (const std::string name : {"proxy", "reload", "redirect", "explain", "help"}) {
    const std::string text = Parse<HelpCommand>({name, "--help"}).text;
    EXPECT_TRUE(text.starts_with("Usage: culvert " + name)) << text;
    EXPECT_EQ(Parse<HelpCommand>({"help", name}).text, text);
  }
}

TEST(CommandLine, AMistakeIsNamed) {
  const std::vector<std::pair<Words, std::string>> mistakes = {
      {{"stauts", "--help"}, R"(unknown command "stauts"; did you mean status?)"},
      {{"help", "everything"}, R"(unknown command "everything")"},
      {{"status", "--jsno"}, R"(unknown option "--jsno")"},
      {{"status", "version"}, R"(unexpected argument "version")"},
      {{"check", "a", "b"}, R"(unexpected argument "b")"},
      {{"status", "--admin-port"}, R"(cannot use "--admin-port")"},
      {{"status", "--admin-port=65536"}, R"(--admin-port "65536": expected a port)"},
      {{"explain", "a/b"}, "too few arguments: TO is required"},
      {{"reload", "0"}, R"(PID "0": expected)"},
      {{"redirect", "add"}, R"(expected install or remove, not "add")"},
      {{"redirect", "remove", "--dryrun"}, R"(unknown option "--dryrun")"},
      {{"redirect", "remove", "--", "--dry-run"}, R"("--dry-run")"},
      {{"redirect", "install", "--exclude-outbound=a"}, R"("a" is not an IP address)"}};
  for (const auto& [words, cause] : mistakes) {
    const Result<Command> command = ParseCommandLine(words);
    ASSERT_FALSE(command) << cause;
    EXPECT_TRUE(command.error().message.contains(cause)) << command.error().message;
  }
}

}  // namespace
}  // namespace culvert::cli
