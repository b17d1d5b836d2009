// Every metric family of the process, and the page that shows them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/pinned.h"
#include "base/time.h"
#include "telemetry/counter_table.h"

namespace culvert::telemetry {

enum class MetricType : std::uint8_t { kCounter, kGauge, kHistogram };

// The two differ in how they introduce a counter: OpenMetrics leaves out its "_total".
enum class Dialect : std::uint8_t { kPrometheus, kOpenMetrics };

struct MetricFamily {
  std::string name;  // As samples show it, with any "_total".
  std::string help;
  MetricType type = MetricType::kCounter;
};

using Labels = std::vector<std::pair<std::string, std::string>>;

struct Sample {
  Labels labels;
  double value = 0;  // For a histogram, the sum.
  // For a histogram: each upper bound with its cumulative count, infinity last.
  std::vector<std::pair<double, std::uint64_t>> buckets;
};

// Where a histogram of durations lies in a table's row: from `first`, a counter for each bound,
// one for the rest, and the sum.
struct DurationHistogram {
  std::span<const double> bounds_seconds;  // Ascending, and static.
  std::size_t first = 0;

  [[nodiscard]] constexpr std::size_t width() const { return bounds_seconds.size() + 2; }
  void Observe(const CounterTable::Series& series, Duration duration) const;
};

// For the control thread only. Workers count through shards of its tables, and must be gone first.
class Registry : Pinned {
 public:
  class Scrape;
  // Turns a row's totals into any number of samples.
  using RowReader = std::function<void(const Labels& labels, std::span<const std::uint64_t> totals,
                                       std::vector<Sample>& out)>;

  explicit Registry(TableLimits limits = {}) : limits_(limits) {}

  // Families that are read, on the control thread, at each scrape.
  void AddValue(MetricFamily family, std::function<double()> read, Labels labels = {});
  void AddSamples(MetricFamily family, std::function<std::vector<Sample>()> read);

  // Families that workers move: make a table, show its columns, give each worker a Shard of it.
  [[nodiscard]] CounterTable& AddTable(std::vector<std::string> label_names, std::size_t width);
  void AddColumn(MetricFamily family, const CounterTable& table, std::size_t column);
  void AddHistogram(MetricFamily family, const CounterTable& table, DurationHistogram histogram);
  void AddRows(MetricFamily family, const CounterTable& table, RowReader read);

  // To be called now and then; see CounterTable::Expire.
  void Expire(Instant now);

 private:
  struct Entry {
    MetricFamily family;
    // Appends the next batch after `cursor`; false once the family is finished.
    std::function<bool(std::string& cursor, std::vector<Sample>& out)> read;
  };

  TableLimits limits_;
  std::deque<CounterTable> tables_;
  std::vector<Entry> entries_;
};

// The page, a bounded piece at a time. Empty families are left out.
class Registry::Scrape {
 public:
  explicit Scrape(const Registry& registry, Dialect dialect = Dialect::kPrometheus)
      : registry_(&registry), dialect_(dialect) {}

  // Appends the next piece, which may be empty. False once the page is complete.
  bool Next(std::string& out);

 private:
  const Registry* registry_;
  Dialect dialect_;
  std::size_t entry_ = 0;
  std::string cursor_;
  bool introduced_ = false;
};

}  // namespace culvert::telemetry
