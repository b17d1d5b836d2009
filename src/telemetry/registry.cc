#include "telemetry/registry.h"

#include <fmt/core.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <limits>
#include <string_view>

namespace culvert::telemetry {
namespace {

// A scrape reads this many rows each time that it locks a table. They make about 64 KiB of text.
constexpr std::size_t kBatchRows = 64;

std::string Serialize(const MetricFamily& family, std::vector<Sample> samples) {
  std::vector<prometheus::MetricFamily> batch;
  batch.push_back({family.name, family.help, family.type, std::move(samples)});
  return prometheus::TextSerializer().Serialize(batch);
}

std::string_view WithoutComments(std::string_view text) {
  while (text.starts_with('#')) text.remove_prefix(text.find('\n') + 1);
  return text;
}

std::string Header(const MetricFamily& family, Dialect dialect) {
  constexpr std::string_view kCounterSuffix = "_total";
  std::string_view name = family.name;
  if (dialect == Dialect::kOpenMetrics && name.ends_with(kCounterSuffix)) {
    name.remove_suffix(kCounterSuffix.size());
  }
  std::string_view type = family.type == MetricType::Counter ? "counter" : "gauge";
  if (family.type == MetricType::Histogram) type = "histogram";
  return fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, family.help, type);
}

}  // namespace

void DurationHistogram::Observe(const CounterTable::Series& series, Duration duration) const {
  const double seconds = std::chrono::duration<double>(duration).count();
  const auto bucket = std::ranges::lower_bound(bounds_seconds, seconds) - bounds_seconds.begin();
  series[first + static_cast<std::size_t>(bucket)].Add();
  series[first + width() - 1].Add(static_cast<std::uint64_t>(duration.count()));
}

Sample MakeSample(Labels labels, std::uint64_t value) {
  Sample sample{.label = std::move(labels)};
  sample.counter.value = sample.gauge.value = static_cast<double>(value);
  return sample;
}

void Registry::AddValue(const MetricFamily& family, std::function<double()> read,
                        prometheus::Labels labels) {
  const auto fill = [read = std::move(read), labels = std::move(labels)](auto& collected) {
    collected.Add(labels).Increment(read());
  };
  if (family.type == MetricType::Gauge) {
    AddCollector<prometheus::Gauge>(family.name, family.help, fill);
  } else {
    AddCollector<prometheus::Counter>(family.name, family.help, fill);
  }
}

void Registry::AddCollected(MetricFamily family,
                            std::function<std::vector<prometheus::MetricFamily>()> collect) {
  auto read = [collect = std::move(collect)](std::string& /*cursor*/, std::vector<Sample>& out) {
    for (prometheus::MetricFamily& collected : collect()) out = std::move(collected.metric);
    // prometheus-cpp keeps series in a hash table, and the page should have a stable order.
    std::ranges::sort(out, std::less(), &Sample::label);
    return false;
  };
  entries_.push_back({std::move(family), std::move(read)});
}

CounterTable& Registry::AddTable(std::vector<std::string> label_names, std::size_t width) {
  return tables_.emplace_back(std::move(label_names), width, limits_);
}

void Registry::AddColumn(MetricFamily family, const CounterTable& table, std::size_t column) {
  AddRows(std::move(family), table, [column](const Labels& labels, auto totals, auto& out) {
    out.push_back(MakeSample(labels, totals[column]));
  });
}

void Registry::AddHistogram(MetricFamily family, const CounterTable& table,
                            DurationHistogram histogram) {
  family.type = MetricType::Histogram;
  AddRows(std::move(family), table, [histogram](const Labels& labels, auto totals, auto& out) {
    const auto counters = totals.subspan(histogram.first, histogram.width());
    const std::span<const double> bounds = histogram.bounds_seconds;
    Sample sample{.label = labels};
    Sample::Histogram& shown = sample.histogram;
    shown.sample_sum = std::chrono::duration<double>(Duration(counters.back())).count();
    for (std::size_t i = 0; i <= bounds.size(); ++i) {
      shown.sample_count += counters[i];
      shown.bucket.push_back({shown.sample_count, i < bounds.size()
                                                      ? bounds[i]
                                                      : std::numeric_limits<double>::infinity()});
    }
    if (shown.sample_count > 0) out.push_back(std::move(sample));
  });
}

void Registry::AddRows(MetricFamily family, const CounterTable& table, RowReader read) {
  auto read_batch = [&table, read = std::move(read)](std::string& cursor, auto& out) {
    std::vector<CounterTable::Totals> rows = table.Read(cursor, kBatchRows);
    Labels labels;
    for (const std::string& name : table.label_names()) labels.push_back({.name = name});
    for (CounterTable::Totals& row : rows) {
      for (std::size_t i = 0; i < labels.size(); ++i) labels[i].value = std::move(row.labels[i]);
      read(labels, row.counters, out);
    }
    return rows.size() == kBatchRows;
  };
  entries_.push_back({std::move(family), std::move(read_batch)});
}

void Registry::Expire(Instant now, const PresenceOf& presence) {
  for (CounterTable& table : tables_) table.Expire(now, presence);
}

bool Registry::Scrape::Next(std::string& out) {
  if (entry_ == registry_->entries_.size()) {
    out += "# EOF\n";
    return false;
  }
  const Entry& entry = registry_->entries_[entry_];
  std::vector<Sample> samples;
  const bool unfinished = entry.read(cursor_, samples);
  if (!samples.empty()) {
    // A family's header may appear only once, however many batches it takes.
    if (!std::exchange(header_written_, true)) out += Header(entry.family, dialect_);
    out += WithoutComments(Serialize(entry.family, std::move(samples)));
  }
  if (!unfinished) {
    ++entry_;
    cursor_.clear();
    header_written_ = false;
  }
  return true;
}

}  // namespace culvert::telemetry
