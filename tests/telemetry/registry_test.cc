#include "telemetry/registry.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>

#include "telemetry/process_metrics.h"
#include "tests/telemetry/page.h"

namespace culvert::telemetry {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kHead = "# HELP hits_total Hits.\n# TYPE hits_total counter\n";

struct Hits {
  explicit Hits(TableLimits limits = {}) : registry(limits) {
    registry.AddColumn({"hits_total", "Hits."}, table, 0);
  }

  CounterTable::Series Open(std::string_view who) { return shard.Open(std::array{who}); }
  void Count(std::string_view who) { Open(who)[0].Add(); }

  // Returns the samples without the comments.
  [[nodiscard]] std::string Lines() const {
    std::string page = PageOf(registry);
    page.resize(page.rfind("# EOF\n"));
    return page.starts_with(kHead) ? page.substr(kHead.size()) : page;
  }

  Registry registry;
  CounterTable& table = registry.AddTable({"who"}, 1);
  CounterTable::Shard shard{table};
};

TEST(Registry, OpenMetricsDeclaresACounterWithoutItsSuffix) {
  Hits hits;
  EXPECT_EQ(PageOf(hits.registry), "# EOF\n");
  hits.Count("a");
  EXPECT_EQ(PageOf(hits.registry), std::string(kHead) + "hits_total{who=\"a\"} 1\n# EOF\n");
  EXPECT_EQ(PageOf(hits.registry, Dialect::kOpenMetrics),
            "# HELP hits Hits.\n# TYPE hits counter\nhits_total{who=\"a\"} 1\n# EOF\n");
}

TEST(Registry, ALargeFamilyComesInSmallPiecesWithOneHeader) {
  Hits hits;
  for (int i = 0; i < 1024; ++i) hits.Count(std::to_string(i));
  std::string first;
  EXPECT_TRUE(Registry::Scrape(hits.registry).Next(first));
  EXPECT_LT(std::ranges::count(first, '\n'), 100);
  EXPECT_EQ(std::ranges::count(hits.Lines(), '\n'), 1024);
}

TEST(Registry, LabelsStayTextAndNeverRepeatASeries) {
  Hits hits;
  for (const char* who : {"a\"\n\xff", "", "unknown"}) hits.Count(who);
  EXPECT_EQ(hits.Lines(),
            "hits_total{who=\"unknown\"} 2\n"
            R"(hits_total{who="a\"\\n\\xff"} 1)"
            "\n");
}

TEST(Registry, AHistogramIsCumulative) {
  static constexpr std::array kBounds = {0.5, 2.0};
  constexpr DurationHistogram kHistogram{kBounds};
  Registry registry;
  CounterTable& table = registry.AddTable({"who"}, kHistogram.width());
  registry.AddHistogram({"wait_seconds", "Waits."}, table, kHistogram);
  CounterTable::Shard shard(table);
  for (const Duration wait : {500ms, 1000ms, 3000ms}) {
    kHistogram.Observe(shard.Open(std::array<std::string_view, 1>{"a"}), wait);
  }
  const std::string page = PageOf(registry);
  for (const char* part :
       {"le=\"0.5\"} 1\n", "le=\"2\"} 2\n", "le=\"+Inf\"} 3\n", "_sum{who=\"a\"} 4.5\n"}) {
    EXPECT_TRUE(page.contains(part)) << page;
  }
}

TEST(Registry, AFamilyIsShownInOrderOnceItHasASeries) {
  Registry registry;
  Counters& hits = registry.AddFamily<prometheus::Counter>("hits_total", "Hits.");
  EXPECT_EQ(PageOf(registry), "# EOF\n");
  for (const char* who : {"b", "a", "c", "b"}) hits.Add({{"who", who}}).Increment();
  const std::string samples =
      "hits_total{who=\"a\"} 1\nhits_total{who=\"b\"} 2\nhits_total{who=\"c\"} 1\n# EOF\n";
  EXPECT_EQ(PageOf(registry), std::string(kHead) + samples);
  EXPECT_EQ(PageOf(registry, Dialect::kOpenMetrics),
            "# HELP hits Hits.\n# TYPE hits counter\n" + samples);
}

TEST(Registry, ACollectorShowsOnlyWhatExistsAtTheScrape) {
  Registry registry;
  std::string who = "a";
  registry.AddCollector<prometheus::Gauge>(
      "up", "Up.", [&who](Gauges& family) { family.Add({{"who", who}}).Set(1); });
  EXPECT_TRUE(PageOf(registry).contains("up{who=\"a\"} 1\n"));
  who = "b";
  EXPECT_EQ(PageOf(registry), "# HELP up Up.\n# TYPE up gauge\nup{who=\"b\"} 1\n# EOF\n");
}

TEST(Registry, AValueIsReadAfreshAtEachScrape) {
  Registry registry;
  double value = 3;
  registry.AddValue({"hits_total", "Hits."}, [&value] { return value; });
  registry.AddValue({"debt", "Debt.", MetricType::Gauge}, [&value] { return -value; });
  EXPECT_TRUE(PageOf(registry).contains("hits_total 3\n"));
  value = 5;
  EXPECT_EQ(
      PageOf(registry),
      std::string(kHead) + "hits_total 5\n# HELP debt Debt.\n# TYPE debt gauge\ndebt -5\n# EOF\n");
}

TEST(Registry, ReadsTheProcessItself) {
  Registry registry;
  AddProcessMetrics(registry);
  const std::string page = PageOf(registry);
  for (const std::string name :
       {"process_resident_memory_bytes", "process_threads", "process_open_fds", "process_max_fds",
        "process_cpu_seconds_total"}) {
    EXPECT_GT(std::stod(page.substr(page.find('\n' + name) + name.size() + 1)), 0) << name;
  }
}

TEST(CounterTable, MayHaveNoLabels) {
  Registry registry;
  CounterTable& table = registry.AddTable({}, 1);
  registry.AddColumn({"hits_total", "Hits."}, table, 0);
  CounterTable::Shard shard(table);
  shard.Open({})[0].Add();
  EXPECT_EQ(PageOf(registry), std::string(kHead) + "hits_total 1\n# EOF\n");
}

TEST(CounterTable, SeriesBeyondTheCapShareOneAndKeepTheirOwnLabels) {
  Hits hits({.max_series = 1});
  for (const char* who : {"a", "b", "c", "a"}) hits.Count(who);
  EXPECT_EQ(hits.Lines(), "hits_total{who=\"a\"} 2\nhits_total{who=\"overflow\"} 2\n");
  const CounterTable::Series series = hits.Open("d");
  std::array<std::string_view, 1> labels;
  series.GetLabels(labels);
  EXPECT_EQ(labels[0], "d");
}

TEST(CounterTable, OnlySoManyValuesThatPrintAlikeShareARow) {
  Hits hits;
  constexpr unsigned kPlaces = 5;
  constexpr unsigned kValues = 1U << kPlaces;
  for (unsigned choice = 0; choice < kValues; ++choice) {
    std::string who;
    for (unsigned i = 0; i < kPlaces; ++i) who += (choice >> i) % 2 == 0 ? "\xff" : R"(\xff)";
    hits.Count(who);
  }
  std::string cursor;
  const std::vector<CounterTable::Totals> rows = hits.table.Read(cursor, kValues);
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[0].labels[0], "overflow");
  EXPECT_EQ(rows[0].counters[0], kValues - kMaxVariants);
  EXPECT_EQ(rows[1].counters[0], kMaxVariants);
}

TEST(CounterTable, LabelsBeyondTheByteBudgetOverflowUntilExpiryMakesRoom) {
  Hits hits({.max_label_bytes = 100, .ttl = 1s});
  const std::string first(60, 'a');
  const std::string second(60, 'b');
  hits.Count(first);
  hits.Count(second);
  CounterTable::Shard(hits.table).Open(std::array{std::string_view(first)})[0].Add();
  EXPECT_TRUE(hits.Lines().contains(first + "\"} 2\n"));
  EXPECT_FALSE(hits.Lines().contains(second));
  hits.registry.Expire(Instant());
  hits.registry.Expire(Instant() + 1s);
  hits.Count(second);
  EXPECT_TRUE(hits.Lines().contains(second + "\"} 1\n"));
}

TEST(CounterTable, OnlyASeriesThatIsNeitherHeldNorMovedExpires) {
  Hits hits({.ttl = 10s});
  const Instant start;
  const CounterTable::Series held = hits.Open("held");
  hits.Count("idle");
  hits.Count("busy");
  hits.registry.Expire(start);
  hits.Count("busy");
  hits.registry.Expire(start + 9s);
  EXPECT_TRUE(hits.Lines().contains("idle"));
  hits.registry.Expire(start + 10s);
  EXPECT_EQ(hits.Lines(), "hits_total{who=\"busy\"} 2\nhits_total{who=\"held\"} 0\n");
  hits.Count("idle");
  EXPECT_TRUE(hits.Lines().contains("{who=\"idle\"} 1\n"));
}

TEST(CounterTable, ExpiryMakesRoomUnderTheCap) {
  Hits hits({.max_series = 2, .ttl = 1s});
  Instant now;
  for (int i = 0; i < 100; ++i) {
    hits.Count(std::to_string(i));
    hits.registry.Expire(now += 1s);
  }
  EXPECT_EQ(hits.Lines(), "hits_total{who=\"99\"} 1\n");
}

TEST(CounterTable, ThreadsLoseNoCountToAConcurrentExpiry) {
  Hits hits({.ttl = 1ns});
  const CounterTable::Series held = hits.Open("a");
  std::atomic<int> running = 2;
  const auto count = [&] {
    CounterTable::Shard shard(hits.table);
    for (int i = 0; i < 12'345; ++i) {
      for (const std::string_view who : {"a", "fleeting"}) shard.Open(std::array{who})[0].Add();
    }
    --running;
  };
  {
    const std::jthread one(count);
    const std::jthread two(count);
    for (Instant now; running > 0; now += 1s) hits.registry.Expire(now);
  }
  EXPECT_TRUE(hits.Lines().contains("{who=\"a\"} 24690\n")) << hits.Lines();
}

}  // namespace
}  // namespace culvert::telemetry
