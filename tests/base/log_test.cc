#include "base/log.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <future>
#include <string>

#include "base/check.h"
#include "base/log_filter.h"
#include "base/log_line.h"
#include "base/log_sink.h"
#include "base/text.h"
#include "base/unique_fd.h"

namespace culvert::log {
namespace {

Filter FilterOf(std::string_view text) {
  return Filter::Parse(text, Filter::BareWord::kTargetAtTrace).value();
}

std::string LineOf(Format format, std::string_view message) {
  const std::array<Field, 3> fields = {
      {{"src.addr", Bare{"10.0.0.1:80"}}, {"pod", "a\"\nb"}, {"bytes", std::uint64_t{7}}}};
  const WallTime time(std::chrono::seconds(1767323045) + std::chrono::microseconds(8901));
  std::string line;
  AppendLine(line, format, {time, Level::kWarn, kProxy, message, fields});
  return line;
}

TEST(LogFilter, TheLongestPrefixDecides) {
  const Filter filter = FilterOf("warn,ztunnel=info,ztunnel::xds=off,access");
  EXPECT_EQ(filter.LevelFor(kXds), Level::kOff);
  EXPECT_EQ(filter.LevelFor(kProxy), Level::kInfo);
  EXPECT_EQ(filter.LevelFor(kAccess), Level::kTrace);
  EXPECT_EQ(filter.LevelFor(kDns), Level::kWarn);
  EXPECT_EQ(FilterOf("access=info").LevelFor(kDns), Level::kOff);
}

TEST(LogFilter, TakesLevelsAsPeopleTypeThem) {
  EXPECT_EQ(FilterOf(" Warning , access = DEBUG,dns:1,ztunnel::xds:trace,").ToString(),
            "ztunnel::xds=trace,access=debug,dns=error,warn");
}

TEST(LogFilter, MergingABareLevelLeavesTargetsInForce) {
  Filter filter = FilterOf("access=off,info");
  filter.Merge(FilterOf("debug"));
  EXPECT_EQ(filter.ToString(), "access=off,debug");
}

TEST(LogFilter, RefusesBadClauses) {
  for (const char* text : {"access=loud", "=info", "a=b=info", "a b=info", "access"}) {
    EXPECT_FALSE(Filter::Parse(text, Filter::BareWord::kMistake)) << text;
  }
  EXPECT_EQ(MisspeltLevel("access=warn, debgu"), "debug");
  EXPECT_FALSE(MisspeltLevel("info,dns,access,h2"));
}

TEST(LogFilter, TakesEffectAtOnce) {
  SetFilter(FilterOf("warn,access=off,ztunnel::xds=debug"));
  EXPECT_FALSE(Enabled(Level::kError, kAccess));
  EXPECT_TRUE(Enabled(Level::kDebug, kXds));
  EXPECT_FALSE(Enabled(Level::kInfo, kProxy));
  SetFilter(Filter(Level::kInfo));
  EXPECT_TRUE(Enabled(Level::kInfo, kAccess));
  EXPECT_FALSE(Enabled(Level::kDebug, kXds));
}

TEST(LogLine, PlainHasZtunnelsColumnsAndStaysOneLine) {
  EXPECT_EQ(LineOf(Format::kPlain, "x\ty\n"),
            "2026-01-02T03:04:05.008901Z\twarn\tproxy\tx\\ty\\n\t"
            "src.addr=10.0.0.1:80 pod=\"a\\\"\\nb\" bytes=7\n");
}

TEST(LogLine, JsonHasFlatKeysAndNumbers) {
  EXPECT_EQ(LineOf(Format::kJson, "\""),
            R"({"level":"warn","time":"2026-01-02T03:04:05.008901Z","scope":"ztunnel::proxy",)"
            R"("message":"\"","src.addr":"10.0.0.1:80","pod":"a\"\nb","bytes":7})"
            "\n");
}

class LogSink : public testing::Test {
 protected:
  void SetUp() override {
    std::array<int, 2> ends{};
    ASSERT_EQ(::pipe2(ends.data(), O_CLOEXEC), 0);
    reader_.Reset(ends[0]);
    writer_.Reset(ends[1]);
  }

  static std::string Gap(std::uint64_t count) { return fmt::format("gap {}\n", count); }

  std::string ReadSome() {
    std::array<char, 4096> buffer{};
    const ssize_t size = ::read(reader_.get(), buffer.data(), buffer.size());
    return {buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
  }

  std::string ReadToEnd() {
    std::string all;
    for (std::string some = ReadSome(); !some.empty(); some = ReadSome()) all += some;
    return all;
  }

  UniqueFd reader_;
  UniqueFd writer_;
};

TEST_F(LogSink, WritesWithoutBeingFlushed) {
  Sink sink(writer_.get(), Gap);
  for (const char* line : {"one\n", "two\n"}) {
    sink.Push(line);
    EXPECT_EQ(ReadSome(), line);
  }
}

TEST_F(LogSink, AStalledReaderCostsWholeLinesAndEachIsCounted) {
  constexpr std::uint64_t kLines = 20'000;
  const std::string line = std::string(99, 'x') + '\n';
  std::future<std::string> output;
  std::uint64_t dropped = 0;
  {
    Sink sink(writer_.get(), Gap, 64 * kKiB);
    for (std::uint64_t i = 0; i < kLines; ++i) sink.Push(line);
    dropped = sink.dropped();
    output = std::async(std::launch::async, [this] { return ReadToEnd(); });
  }
  writer_.Reset();

  const std::string text = output.get();
  std::uint64_t written = 0;
  std::uint64_t announced = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string got(TakeUntil(rest, '\n'));
    written += got + '\n' == line ? 1U : 0U;
    announced += got.starts_with("gap ") ? std::stoul(got.substr(4)) : 0;
  }
  EXPECT_GT(dropped, 0);
  EXPECT_EQ(announced, dropped);
  EXPECT_EQ(written + dropped, kLines);
}

TEST_F(LogSink, AReaderThatHasGoneIsNoSignal) {
  reader_.Reset();
  Sink sink(writer_.get(), Gap);
  sink.Push("lost\n");
  ASSERT_TRUE(sink.Flush(std::chrono::minutes(1)));
  EXPECT_EQ(sink.dropped(), 1);
}

void LogToStandardError() {
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  Info(kApp, "last words");
}

TEST(LogDeathTest, TheLastLinesSurviveAnExitAndAFailedCheck) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  // NOLINTNEXTLINE(concurrency-mt-unsafe): it is what is under test.
  EXPECT_EXIT((LogToStandardError(), std::exit(3)), testing::ExitedWithCode(3), "last words");
  EXPECT_DEATH((LogToStandardError(), CheckFailed("false")), "last words");
}

}  // namespace
}  // namespace culvert::log
