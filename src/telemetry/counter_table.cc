#include "telemetry/counter_table.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <thread>
#include <utility>

#include "base/check.h"
#include "base/text.h"

namespace culvert::telemetry {
namespace {

// A sweep releases the lock this often, because a worker with a new set of labels may need it.
constexpr std::size_t kRowsPerLock = 512;

// A key is each value in turn, after its length.
using Length = std::uint16_t;

std::string_view Encode(std::span<const std::string_view> values, std::string& buffer) {
  buffer.resize(values.size() * (sizeof(Length) + kMaxLabelBytes));
  char* out = buffer.data();
  for (const std::string_view value : values) {
    const auto length = static_cast<Length>(std::min(value.size(), kMaxLabelBytes));
    std::memcpy(out, &length, sizeof(length));
    out = std::copy_n(value.begin(), length, out + sizeof(length));
  }
  return {buffer.data(), out};
}

std::string_view TakeValue(std::string_view& key) {
  Length length = 0;
  std::memcpy(&length, key.data(), sizeof(length));
  const std::string_view value = key.substr(sizeof(length), length);
  key.remove_prefix(sizeof(length) + length);
  return value;
}

void AppendValue(std::string& key, std::string_view value) {
  const auto length = static_cast<Length>(value.size());
  key.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(value);
}

// Values that would print alike must share a row, or the page would repeat a series.
std::string AsPrinted(std::string_view key) {
  std::string printed;
  while (!key.empty()) {
    const std::string_view value = TakeValue(key);
    AppendValue(printed, value.empty() ? "unknown" : Printable(value));
  }
  return printed;
}

}  // namespace

CounterTable::CounterTable(std::vector<std::string> label_names, std::size_t width,
                           TableLimits limits)
    : label_names_(std::move(label_names)), width_(width), limits_(limits) {
  CULVERT_CHECK(width_ > 0);
}

CounterTable::Row* CounterTable::Admit(const Shard& shard, std::string printed) {
  const auto known = rows_.find(printed);
  if (known != rows_.end()) {
    const auto variants = std::ranges::count(known->second.cells, &shard, &Cell::shard);
    // Each thread's first cell is free, so the number of threads does not decide what fits.
    if (variants == 0) return &known->second;
    if (std::cmp_greater_equal(variants, kMaxVariants)) return nullptr;
  } else if (rows_.size() >= limits_.max_series) {
    return nullptr;
  }
  const std::size_t bytes = printed.size();
  if (label_bytes_ + bytes > limits_.max_label_bytes) return nullptr;
  printed.shrink_to_fit();
  Row& row = rows_[std::move(printed)];
  row.label_bytes += bytes;
  label_bytes_ += bytes;
  return &row;
}

std::vector<std::uint64_t> CounterTable::Sum(const Row& row) const {
  std::vector<std::uint64_t> sums = row.retired;
  sums.resize(width_);
  for (const Cell* cell : row.cells) {
    for (std::size_t i = 0; i < width_; ++i) sums[i] += cell->counters[i].value();
  }
  return sums;
}

std::vector<CounterTable::Totals> CounterTable::Read(std::string& cursor, std::size_t count) const {
  std::vector<Totals> batch;
  std::vector<std::string> keys;
  {
    const std::scoped_lock lock(mutex_);
    // The one row of a table without labels has the empty key.
    auto it = cursor.empty() ? rows_.begin() : rows_.upper_bound(cursor);
    for (; it != rows_.end() && batch.size() < count; ++it) {
      keys.push_back(it->first);
      batch.push_back({.counters = Sum(it->second)});
    }
  }
  for (std::size_t i = 0; i < batch.size(); ++i) {
    batch[i].labels.reserve(label_names_.size());
    for (std::string_view key = keys[i]; !key.empty();) {
      batch[i].labels.emplace_back(TakeValue(key));
    }
  }
  if (!keys.empty()) cursor = std::move(keys.back());
  return batch;
}

bool CounterTable::IsUnchanged(Row& row) const {
  const std::vector<std::uint64_t> sums = Sum(row);
  const std::uint64_t sum = std::reduce(sums.begin(), sums.end());
  return std::exchange(row.last_seen_sum, sum) == sum;
}

bool CounterTable::Detach(Row& row) const {
  const auto busy = std::ranges::find_if_not(row.cells, [](Cell* cell) {
    std::uint32_t unheld = 0;
    return cell->holders.compare_exchange_strong(unheld, Cell::kDetached);
  });
  // The row is checked again: a whole connection may have come and gone since the first check.
  if (busy == row.cells.end() && IsUnchanged(row)) return true;
  std::for_each(row.cells.begin(), busy, [](Cell* cell) { cell->holders = 0; });
  row.idle_since.reset();
  return false;
}

bool CounterTable::IsStale(std::string_view key, Duration idle, const PresenceOf& presence) const {
  if (!presence || idle < kDepartedTtl) return idle >= limits_.ttl;
  std::vector<std::string_view> values;
  while (!key.empty()) values.push_back(TakeValue(key));
  const Presence found = presence(label_names_, values);
  return found == Presence::kDeparted || (found == Presence::kUnknown && idle >= limits_.ttl);
}

void CounterTable::Expire(Instant now, const PresenceOf& presence) {
  if (limits_.ttl == Duration::zero()) return;
  bool erased = false;
  std::unique_lock lock(mutex_);
  std::size_t visited = 0;
  for (auto it = rows_.begin(); it != rows_.end();) {
    if (++visited % kRowsPerLock == 0) {  // Only this function erases, so `it` stays valid.
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
    }
    Row& row = it->second;
    if (!IsUnchanged(row) || !row.idle_since) row.idle_since = now;
    const bool expired = IsStale(it->first, now - *row.idle_since, presence) && Detach(row);
    if (expired) label_bytes_ -= row.label_bytes;
    it = expired ? rows_.erase(it) : std::next(it);
    erased = erased || expired;
  }
  if (erased) ++expiry_count_;
}

void CounterTable::Series::GetLabels(std::span<std::string_view> values) const {
  std::string_view key = cell_->key;
  for (std::string_view& value : values) value = TakeValue(key);
}

void CounterTable::Series::Release::operator()(Cell* cell) const {
  const bool overflowed = cell->counters.empty();
  if (cell->holders.fetch_sub(1) == 1 && overflowed) {
    auto& cells = cell->shard->cells_;
    cells.erase(cells.find(cell->key));
  }
}

CounterTable::Shard::~Shard() {
  const std::scoped_lock lock(table_.mutex_);
  const auto retire = [this](Cell& cell) {
    if (cell.holders == Cell::kDetached || cell.row == nullptr) return;
    std::erase(cell.row->cells, &cell);
    cell.row->retired.resize(table_.width_);
    for (std::size_t i = 0; i < table_.width_; ++i) {
      cell.row->retired[i] += cell.counters[i].value();
    }
  };
  for (auto& [key, cell] : cells_) retire(cell);
  retire(overflow_);
}

CounterTable::Series CounterTable::Shard::Open(std::span<const std::string_view> values) {
  CULVERT_CHECK(values.size() == table_.label_names_.size());
  if (table_.expiry_count_.load(std::memory_order_relaxed) != seen_expiry_count_) ForgetExpired();
  const std::string_view key = Encode(values, scratch_);
  if (const auto it = cells_.find(key); it != cells_.end()) {
    Cell& cell = it->second;
    std::uint32_t holders = cell.holders.load(std::memory_order_relaxed);
    if (holders != Cell::kDetached && cell.holders.compare_exchange_strong(holders, holders + 1)) {
      return {cell, cell.counters.empty() ? overflow_.counters.data() : cell.counters.data()};
    }
  }
  return Attach(key);
}

CounterTable::Series CounterTable::Shard::Attach(std::string_view key) {
  std::string printed = AsPrinted(key);
  auto& [stored_key, cell] = *cells_.try_emplace(std::string(key)).first;

  const std::scoped_lock lock(table_.mutex_);
  cell.shard = this;
  cell.key = stored_key;
  if (cell.holders != Cell::kDetached) {  // Expire() claimed the cell, and gave it back.
    ++cell.holders;
    return {cell, cell.counters.data()};
  }
  Row* const row = table_.Admit(*this, std::move(printed));
  if (row == nullptr) {
    cell.counters.clear();
    cell.row = nullptr;
    cell.holders = 1;
    return {cell, OverflowCounters()};
  }
  Join(cell, *row);
  return {cell, cell.counters.data()};
}

// The shard holds its overflow cell for good, so that row never expires.
Counter* CounterTable::Shard::OverflowCounters() {
  if (overflow_.row == nullptr) {
    std::string key;
    for (std::size_t i = 0; i < table_.label_names_.size(); ++i) AppendValue(key, "overflow");
    Join(overflow_, table_.rows_[key]);
  }
  return overflow_.counters.data();
}

void CounterTable::Shard::Join(Cell& cell, Row& row) const {
  cell.counters = std::vector<Counter>(table_.width_);
  cell.row = &row;
  cell.holders = 1;
  row.cells.push_back(&cell);
}

void CounterTable::Shard::ForgetExpired() {
  // Only under the lock is kDetached final.
  const std::scoped_lock lock(table_.mutex_);
  seen_expiry_count_ = table_.expiry_count_;
  std::erase_if(cells_, [](const auto& entry) { return entry.second.holders == Cell::kDetached; });
}

}  // namespace culvert::telemetry
