// Carries lines to a descriptor that may be slow, without making their writers wait for it.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "base/bytes.h"
#include "base/pinned.h"
#include "base/time.h"

namespace culvert::log {

// The backlog holds about 16,000 access lines. As much again can be in the write that is blocked.
inline constexpr std::size_t kMaxBacklogBytes = 8 * kMiB;
// Lines are batched for this long before they are written. Under load the writing thread runs on
// this timer, and nobody has to wake it.
inline constexpr Duration kBatchInterval = std::chrono::milliseconds(20);

// Any thread may use a Sink.
class Sink : Pinned {
 public:
  // Makes the line that marks a gap in the output.
  using DescribeGap = std::function<std::string(std::uint64_t dropped_lines)>;

  Sink(int fd, DescribeGap describe_gap, std::size_t max_backlog_bytes = kMaxBacklogBytes);
  // Waits for the backlog to be written.
  ~Sink();

  // Queues the whole line, or drops it if the backlog is full.
  void Push(std::string_view line);
  // Returns whether everything pushed so far has been written within `timeout`.
  bool Flush(Duration timeout);
  // Returns how many lines were lost to a full backlog or to a failed write.
  [[nodiscard]] std::uint64_t dropped() const { return dropped_; }

 private:
  void Run();
  void WriteOut(std::string_view text);

  int fd_;
  DescribeGap describe_gap_;
  std::size_t max_backlog_bytes_;
  std::atomic<std::uint64_t> dropped_{0};

  std::mutex mutex_;
  std::condition_variable wake_;
  std::condition_variable written_;
  std::string backlog_;
  std::uint64_t gap_ = 0;  // Lines dropped since the backlog was last taken.
  std::uint64_t pushed_count_ = 0;
  std::uint64_t handled_count_ = 0;
  bool asleep_ = false;  // The thread waits with no timer running.
  bool flush_requested_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace culvert::log
