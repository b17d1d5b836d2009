// Labelled counters that each thread updates without a lock and another thread adds up.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/bytes.h"
#include "base/pinned.h"
#include "base/time.h"

namespace culvert::telemetry {

// Only one thread writes it, which saves the locked instruction. Any thread may read it.
class Counter {
 public:
  void Add(std::uint64_t amount = 1) { Set(value() + amount); }
  void Subtract(std::uint64_t amount = 1) { Set(value() - amount); }
  void Set(std::uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_{0};
};

struct TableLimits {
  // Label sets beyond this many share a series whose every label is "overflow".
  std::size_t max_series = 100'000;
  // The printed bytes of the labels are limited likewise, since peers can make them long.
  std::size_t max_label_bytes = 128 * kMiB;
  // A series expires when nothing has held or updated it for this long. Zero keeps it for ever.
  Duration ttl = std::chrono::hours(24);
};

// This says whether what a series describes is still there.
enum class Presence : std::uint8_t { kUnknown, kPresent, kDeparted };
using PresenceOf = std::function<Presence(std::span<const std::string> label_names,
                                          std::span<const std::string_view> values)>;
// A departed workload's series stays this long after its last change, so that it is scraped.
inline constexpr Duration kDepartedTtl = std::chrono::minutes(5);

// Longer label values are cut: peers choose some of them. A DNS name and a SPIFFE URI both fit.
inline constexpr std::size_t kMaxLabelBytes = 1024;

// On each thread, a row takes this many label sets that differ but print alike. More overflow.
inline constexpr std::size_t kMaxVariants = 8;

// Maps label values to rows of `width` counters. An empty value reads "unknown".
class CounterTable : Pinned {
 public:
  class Series;
  class Shard;

  struct Totals {
    std::vector<std::string> labels;
    std::vector<std::uint64_t> counters;
  };

  CounterTable(std::vector<std::string> label_names, std::size_t width, TableLimits limits);

  [[nodiscard]] const std::vector<std::string>& label_names() const { return label_names_; }

  // Returns the next `count` rows and advances `cursor`, which starts empty. It is thread-safe.
  [[nodiscard]] std::vector<Totals> Read(std::string& cursor, std::size_t count) const;
  // Drops the series that have outlived the TTL, as seen from one call to another. With `presence`,
  // that holds only for those of unknown presence: the present stay, and the departed go sooner.
  void Expire(Instant now, const PresenceOf& presence);

 private:
  struct Row;

  // A cell is one thread's share of a row.
  struct Cell {
    static constexpr std::uint32_t kDetached = ~0U;

    Shard* shard = nullptr;
    std::string_view key;
    std::vector<Counter> counters;  // It is empty if the table was full.
    Row* row = nullptr;
    // It counts the Series in use. Expire() swaps only 0 for kDetached, so it takes no cell in use.
    std::atomic<std::uint32_t> holders{kDetached};
  };

  struct Row {
    std::vector<Cell*> cells;
    std::vector<std::uint64_t> retired;  // The counts of destroyed shards.
    std::size_t label_bytes = 0;         // Its share of `label_bytes_`.
    std::uint64_t last_seen_sum = 0;
    std::optional<Instant> idle_since;
  };

  // Returns the row for a new cell of `shard`, or null if the limits leave no room for it.
  [[nodiscard]] Row* Admit(const Shard& shard, std::string printed);
  [[nodiscard]] std::vector<std::uint64_t> Sum(const Row& row) const;
  [[nodiscard]] bool IsUnchanged(Row& row) const;
  [[nodiscard]] bool IsStale(std::string_view key, Duration idle, const PresenceOf& presence) const;
  [[nodiscard]] bool Detach(Row& row) const;

  std::vector<std::string> label_names_;
  std::size_t width_;
  TableLimits limits_;
  std::atomic<std::uint64_t> expiry_count_{0};
  mutable std::mutex mutex_;  // Shards take it only for labels that are new to them.
  std::map<std::string, Row> rows_;
  std::size_t label_bytes_ = 0;
};

// Holds one row's counters for its shard's thread, and keeps the row from expiring.
class CounterTable::Series {
 public:
  Series() = default;

  explicit operator bool() const { return cell_ != nullptr; }
  [[nodiscard]] Counter& operator[](std::size_t index) const { return counters_[index]; }
  // Gets the values that opened it, even if it counts as overflow. They are valid while it is held.
  void GetLabels(std::span<std::string_view> values) const;

 private:
  friend class Shard;
  struct Release {
    void operator()(Cell* cell) const;
  };

  Series(Cell& cell, Counter* counters) : cell_(&cell), counters_(counters) {}

  std::unique_ptr<Cell, Release> cell_;
  Counter* counters_ = nullptr;
};

// A shard is one thread's part of a table. It must outlive its Series, and not the table.
class CounterTable::Shard : Pinned {
 public:
  explicit Shard(CounterTable& table) : table_(table) {}
  ~Shard();

  // Takes one value for each label name. Values that it has seen cost no lock or allocation.
  [[nodiscard]] Series Open(std::span<const std::string_view> values);

 private:
  friend class Series;
  struct KeyHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  [[nodiscard]] Series Attach(std::string_view key);
  [[nodiscard]] Counter* OverflowCounters();
  void Join(Cell& cell, Row& row) const;
  void ForgetExpired();

  CounterTable& table_;
  std::unordered_map<std::string, Cell, KeyHash, std::equal_to<>> cells_;
  Cell overflow_;
  std::string scratch_;
  std::uint64_t seen_expiry_count_ = 0;
};

}  // namespace culvert::telemetry
