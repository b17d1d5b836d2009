#include "telemetry/registry.h"

#include <fmt/core.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>
#include <limits>
#include <string_view>

namespace culvert::telemetry {
namespace {

// Rows read under one hold of a table's lock and written in one piece: about 64 KiB of text.
constexpr std::size_t kBatchRows = 64;

prometheus::MetricType Convert(MetricType type) {
  if (type == MetricType::kCounter) return prometheus::MetricType::Counter;
  return type == MetricType::kGauge ? prometheus::MetricType::Gauge
                                    : prometheus::MetricType::Histogram;
}

prometheus::ClientMetric Convert(Sample&& sample) {
  prometheus::ClientMetric metric;
  metric.label.reserve(sample.labels.size());
  for (auto& [name, value] : sample.labels) {
    metric.label.push_back({std::move(name), std::move(value)});
  }
  metric.counter.value = metric.gauge.value = metric.histogram.sample_sum = sample.value;
  for (const auto& [bound, count] : sample.buckets) {
    metric.histogram.bucket.push_back({.cumulative_count = count, .upper_bound = bound});
    metric.histogram.sample_count = count;
  }
  return metric;
}

std::string Serialize(const MetricFamily& family, std::vector<Sample> samples) {
  std::vector<prometheus::MetricFamily> batch = {{family.name, family.help, Convert(family.type)}};
  for (Sample& sample : samples) batch.front().metric.push_back(Convert(std::move(sample)));
  return prometheus::TextSerializer().Serialize(batch);
}

std::string_view WithoutComments(std::string_view text) {
  while (text.starts_with('#')) text.remove_prefix(text.find('\n') + 1);
  return text;
}

std::string Introduce(const MetricFamily& family, Dialect dialect) {
  constexpr std::array<std::string_view, 3> kTypeNames = {"counter", "gauge", "histogram"};
  constexpr std::string_view kCounterSuffix = "_total";
  std::string_view name = family.name;
  if (dialect == Dialect::kOpenMetrics && name.ends_with(kCounterSuffix)) {
    name.remove_suffix(kCounterSuffix.size());
  }
  return fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, family.help,
                     kTypeNames[static_cast<std::size_t>(family.type)]);
}

}  // namespace

void DurationHistogram::Observe(const CounterTable::Series& series, Duration duration) const {
  const double seconds = std::chrono::duration<double>(duration).count();
  const auto bucket = std::ranges::lower_bound(bounds_seconds, seconds) - bounds_seconds.begin();
  series[first + static_cast<std::size_t>(bucket)].Add();
  series[first + width() - 1].Add(static_cast<std::uint64_t>(duration.count()));
}

void Registry::AddValue(MetricFamily family, std::function<double()> read, Labels labels) {
  AddSamples(std::move(family), [read = std::move(read), labels = std::move(labels)] {
    return std::vector<Sample>{{labels, read()}};
  });
}

void Registry::AddSamples(MetricFamily family, std::function<std::vector<Sample>()> read) {
  entries_.push_back({std::move(family),
                      [read = std::move(read)](std::string& /*cursor*/, std::vector<Sample>& out) {
                        out = read();
                        return false;
                      }});
}

CounterTable& Registry::AddTable(std::vector<std::string> label_names, std::size_t width) {
  return tables_.emplace_back(std::move(label_names), width, limits_);
}

void Registry::AddColumn(MetricFamily family, const CounterTable& table, std::size_t column) {
  AddRows(std::move(family), table, [column](const Labels& labels, auto totals, auto& out) {
    out.push_back({labels, static_cast<double>(totals[column])});
  });
}

void Registry::AddHistogram(MetricFamily family, const CounterTable& table,
                            DurationHistogram histogram) {
  family.type = MetricType::kHistogram;
  AddRows(std::move(family), table, [histogram](const Labels& labels, auto totals, auto& out) {
    const auto counters = totals.subspan(histogram.first, histogram.width());
    const std::span<const double> bounds = histogram.bounds_seconds;
    Sample sample{labels, std::chrono::duration<double>(Duration(counters.back())).count()};
    std::uint64_t count = 0;
    for (std::size_t i = 0; i <= bounds.size(); ++i) {
      count += counters[i];
      sample.buckets.emplace_back(
          i < bounds.size() ? bounds[i] : std::numeric_limits<double>::infinity(), count);
    }
    if (count > 0) out.push_back(std::move(sample));
  });
}

void Registry::AddRows(MetricFamily family, const CounterTable& table, RowReader read) {
  auto read_batch = [&table, read = std::move(read)](std::string& cursor, auto& out) {
    std::vector<CounterTable::Totals> rows = table.Read(cursor, kBatchRows);
    Labels labels;
    for (const std::string& name : table.label_names()) labels.emplace_back(name, "");
    for (CounterTable::Totals& row : rows) {
      for (std::size_t i = 0; i < labels.size(); ++i) labels[i].second = std::move(row.labels[i]);
      read(labels, row.counters, out);
    }
    return rows.size() == kBatchRows;
  };
  entries_.push_back({std::move(family), std::move(read_batch)});
}

void Registry::Expire(Instant now) {
  for (CounterTable& table : tables_) table.Expire(now);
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
    // A family may be introduced only once, however many batches it takes.
    if (!std::exchange(introduced_, true)) out += Introduce(entry.family, dialect_);
    out += WithoutComments(Serialize(entry.family, std::move(samples)));
  }
  if (!unfinished) {
    ++entry_;
    cursor_.clear();
    introduced_ = false;
  }
  return true;
}

}  // namespace culvert::telemetry
