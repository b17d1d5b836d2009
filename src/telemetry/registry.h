// Every metric family of the process, and the page that shows them.
#pragma once

#include <prometheus/counter.h>
#include <prometheus/family.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/pinned.h"
#include "base/time.h"
#include "telemetry/counter_table.h"

namespace culvert::telemetry {

using prometheus::MetricType;
using Counters = prometheus::Family<prometheus::Counter>;
using Gauges = prometheus::Family<prometheus::Gauge>;
using Sample = prometheus::ClientMetric;
using Labels = std::vector<Sample::Label>;

// The dialects differ in a counter's HELP and TYPE lines, where OpenMetrics leaves out "_total".
enum class Dialect : std::uint8_t { kPrometheus, kOpenMetrics };

struct MetricFamily {
  std::string name;  // The name of its samples, with any "_total".
  std::string help;
  MetricType type = MetricType::Counter;
};

// Returns a sample that suits a counter or a gauge.
[[nodiscard]] Sample MakeSample(Labels labels, std::uint64_t value);

// A histogram of durations within a table's row. From column `first`, it has a counter for each
// bound, one for longer durations, and the sum.
struct DurationHistogram {
  std::span<const double> bounds_seconds;  // They ascend, and are static.
  std::size_t first = 0;

  [[nodiscard]] constexpr std::size_t width() const { return bounds_seconds.size() + 2; }
  void Observe(const CounterTable::Series& series, Duration duration) const;
};

// Only the control thread may call it. Whatever counts through it must be destroyed before it.
class Registry : Pinned {
 public:
  class Scrape;
  // Turns a row's totals into any number of samples.
  using RowReader = std::function<void(const Labels& labels, std::span<const std::uint64_t> totals,
                                       std::vector<Sample>& out)>;

  explicit Registry(TableLimits limits = {}) : limits_(limits) {}

  // Adds a family of few series. Any thread may update it, at the cost of a lock.
  template <typename Metric>
  [[nodiscard]] prometheus::Family<Metric>& AddFamily(const std::string& name,
                                                      const std::string& help) {
    auto family = std::make_shared<prometheus::Family<Metric>>(name, help, prometheus::Labels());
    AddCollected({name, help, Metric::metric_type}, [family] { return family->Collect(); });
    return *family;
  }

  // Adds a family that mirrors state which is kept elsewhere. At each scrape, `fill` is given an
  // empty family on the control thread, so a series lasts only as long as its subject.
  template <typename Metric>
  void AddCollector(const std::string& name, const std::string& help,
                    std::function<void(prometheus::Family<Metric>&)> fill) {
    AddCollected({name, help, Metric::metric_type}, [name, help, fill = std::move(fill)] {
      prometheus::Family<Metric> family(name, help, {});
      fill(family);
      return family.Collect();
    });
  }
  // Adds a collector for a counter or a gauge that has one series.
  void AddValue(const MetricFamily& family, std::function<double()> read,
                prometheus::Labels labels = {});

  // The data path counts without a lock: add a table, expose its columns as families, and give each
  // worker a Shard of it.
  [[nodiscard]] CounterTable& AddTable(std::vector<std::string> label_names, std::size_t width);
  void AddColumn(MetricFamily family, const CounterTable& table, std::size_t column);
  void AddHistogram(MetricFamily family, const CounterTable& table, DurationHistogram histogram);
  void AddRows(MetricFamily family, const CounterTable& table, RowReader read);

  // Drops idle series from the tables. Call it periodically: see CounterTable::Expire().
  void Expire(Instant now, const PresenceOf& presence = nullptr);

 private:
  struct Entry {
    MetricFamily family;
    // Appends the next batch after `cursor`, and returns false once the family is finished.
    std::function<bool(std::string& cursor, std::vector<Sample>& out)> read;
  };

  void AddCollected(MetricFamily family,
                    std::function<std::vector<prometheus::MetricFamily>()> collect);

  TableLimits limits_;
  std::deque<CounterTable> tables_;
  std::vector<Entry> entries_;
};

// Writes the page, a bounded piece at a time. Empty families are left out.
class Registry::Scrape {
 public:
  explicit Scrape(const Registry& registry, Dialect dialect = Dialect::kPrometheus)
      : registry_(&registry), dialect_(dialect) {}

  // Appends the next piece, which may be empty. Returns false once the page is complete.
  bool Next(std::string& out);

 private:
  const Registry* registry_;
  Dialect dialect_;
  std::size_t entry_ = 0;
  std::string cursor_;
  bool header_written_ = false;
};

}  // namespace culvert::telemetry
