#include "config/environment_file.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "config/settings.h"

namespace culvert::config {
namespace {

using Texts = std::vector<std::string>;

Texts Assigned(std::string_view text) {
  Texts texts;
  for (const auto& [name, value, line] : ParseEnvironmentFile(text).assignments) {
    texts.push_back(fmt::format("{}={}", name, value));
  }
  return texts;
}

TEST(EnvironmentFile, EachWayToTypeALineMeansTheSame) {
  for (const std::string_view line :
       {"A_B=x y", "\ufeffA_B=x y", "export A_B=x y", "\texport\tA_B = x y ", "a_b=x y",
        "A_B=\"x y\"", "A_B = 'x y' ", "A_B=x y # it's \"so", "A_B=x y\t#", "A_B='x y'# note",
        "A_B=x\\ y", "A_B=x \\\ny", "A_B=\"x \\\ny\"", "A_B='x '\"y\"", "A_B\u00a0=\u00a0x y",
        "# it's\n; A=\"\n\nA_B=x y", "# note \\\nA_B=x y"}) {
    for (const std::string_view end : {"\n", "\r\n", "\r"}) {
      const std::string text = fmt::format("{}{}NEXT=1", line, end);
      EXPECT_EQ(Assigned(text), (Texts{"A_B=x y", "NEXT=1"})) << text;
      EXPECT_EQ(ParseEnvironmentFile(text).errors, Texts()) << text;
    }
  }
}

TEST(EnvironmentFile, ValuesAreKeptAsSystemdKeepsThem) {
  for (const auto& [line, assigned] : std::vector<std::pair<std::string_view, std::string>>{
           {"A=", "A="},
           {"A= # none", "A="},
           {"A=a#b=c", "A=a#b=c"},
           {"A='a #b'", "A=a #b"},
           {"A=$HOME", "A=$HOME"},
           {R"(A={"k": "v"})", R"(A={"k": "v"})"},
           {R"(A="\"\n\\")", R"(A="\n\)"},
           {R"(A='\\')", R"(A=\\)"},
           {"A='k:\n  - v\n'", "A=k:\n  - v\n"},
           {"A=\"PEM\nMA==\nEND\"", "A=PEM\nMA==\nEND"},
           {"ISTIO_META_app=x", "ISTIO_META_app=x"}}) {
    EXPECT_EQ(Assigned(line), Texts{assigned});
  }
}

TEST(EnvironmentFile, ABadLineIsNamedWithoutItsValueAndCostsNoOther) {
  for (const auto& [line, error] : std::vector<std::pair<std::string_view, std::string>>{
           {"TOKEN=\"hush", "TOKEN: its quote is not closed"},
           {"TOKEN='hush\"\n# it is", "TOKEN: its quote is not closed"},
           {"TOKEN=hush\"", "TOKEN: its quote is not opened"},
           {"TOKEN=\"hush\" hush", "TOKEN: text follows"},
           {"TOKEN=“hush”", "TOKEN: its quotes are curly"},
           {"TOKEN=hush\\", "TOKEN: its backslash joins"},
           {"TOKEN: hush", "expected NAME=value"},
           {"MY TOKEN=hush", "expected NAME=value"},
           {"=hush", "expected NAME=value"},
           {std::string_view("T\0=\0", 4), "it has a NUL byte"}}) {
    const std::string text = fmt::format("A=1\n{}\nCRL_PATH=\"2\"\n", line);
    EXPECT_EQ(Assigned(text), (Texts{"A=1", "CRL_PATH=2"})) << line;
    const Texts errors = ParseEnvironmentFile(text).errors;
    ASSERT_EQ(errors.size(), 1) << line;
    EXPECT_TRUE(errors[0].starts_with("line 2: " + error) && !errors[0].contains("hush"))
        << errors[0];
  }
}

class SettingsFileTest : public ::testing::Test {
 protected:
  void TearDown() override { ::unlink(path_.c_str()); }

  Environment Load(std::string_view text, Environment::Variables variables = {}) {
    std::ofstream(path_) << text;
    Environment env = Environment::WithFile(std::move(variables), path_);
    settings_ = ReadSettings(env, "/nonexistent/mesh");
    return env;
  }

  std::string path_ = fmt::format("{}culvert-{}.env", ::testing::TempDir(), ::getpid());
  Settings settings_;
};

TEST_F(SettingsFileTest, ANamedFileOverridesTheProcessWhichOverridesTheMachinesFile) {
  EXPECT_EQ(Load("NETWORK=file", {{"NETWORK", "own"}}).Text("NETWORK"), "own");
  EXPECT_EQ(Load("NETWORK=file", {{"NETWORK", "own"}, {"CULVERT_ENV_FILE", path_}}).Text("NETWORK"),
            "file");
  EXPECT_EQ(Load("NETWORK=file", {{"CULVERT_ENV_FILE", ""}}).Text("NETWORK"), std::nullopt);
}

TEST_F(SettingsFileTest, OnlyANamedFileMustExist) {
  EXPECT_EQ(Environment::WithFile({}, path_).faults(), Texts());
  EXPECT_EQ(Environment::WithFile({}, path_).file(), "");
  EXPECT_EQ(Environment::WithFile({{"CULVERT_ENV_FILE", path_}}, "").faults().size(), 1);
}

TEST_F(SettingsFileTest, EachFaultHasItsLineAndTheGoodLinesCount) {
  const Environment env = Load("oops\nLOG_FORMAT=text\nPACKET_MARK=7\nREDIRECT_OPTIONS=\n");
  EXPECT_EQ(env.faults(), (Texts{path_ + ": line 1: expected NAME=value, or # before a comment",
                                 path_ + ": line 2: LOG_FORMAT=\"text\": expected plain or json"}));
  EXPECT_EQ(env.Warnings(), Texts());
  EXPECT_EQ(settings_.pods.mark, 7);
}

TEST_F(SettingsFileTest, AWorkloadWithoutTheModeIsAFault) {
  EXPECT_EQ(
      Load("PROXY_WORKLOAD_INFO=a/b/c\n").faults(),
      Texts{path_ + ": line 1: PROXY_WORKLOAD_INFO=\"a/b/c\": it needs PROXY_MODE=dedicated"});
}

TEST_F(SettingsFileTest, ASlipThatWouldTurnProtectionOffIsAFaultAndAnyOtherAWarning) {
  EXPECT_EQ(Load("CRL_PTH=/a\n").faults(),
            Texts{path_ + ": line 1: unknown variable CRL_PTH; did you mean CRL_PATH?"});
  EXPECT_EQ(Load("CRL_PATH=/a\nCRL_PATH=\n").faults(),
            Texts{path_ + ": line 2: CRL_PATH has another value on line 1; remove one"});
  EXPECT_EQ(Load("CRL_PATH=/a\nCRL_PATH=/a\n").faults(), Texts());

  const Environment env = Load("KEEPALIVE_TIEM=1\nPACKET_MARK=1\nPACKET_MARK=2\n");
  EXPECT_EQ(env.faults(), Texts());
  EXPECT_EQ(env.Warnings().size(), 2);
  EXPECT_EQ(settings_.pods.mark, 2);
}

}  // namespace
}  // namespace culvert::config
