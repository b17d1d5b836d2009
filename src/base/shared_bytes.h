// Bytes that stay where they are, in any number of runs, for as long as anyone refers to them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"

namespace culvert {

// Nobody changes the bytes, so copies may be read and dropped on any thread.
class SharedBytes {
 public:
  struct Run {
    std::shared_ptr<const void> owner;
    Bytes bytes;
  };

  SharedBytes() = default;
  explicit SharedBytes(std::string text) {
    if (text.empty()) return;
    const auto owner = std::make_shared<const std::string>(std::move(text));
    Append({owner, AsBytes(*owner)});
  }

  void Append(Run run) {
    if (!run.bytes.empty()) runs_.push_back(std::move(run));
  }
  void Append(SharedBytes more) {
    runs_.insert(runs_.end(), std::make_move_iterator(more.runs_.begin()),
                 std::make_move_iterator(more.runs_.end()));
  }

  [[nodiscard]] bool empty() const { return runs_.empty(); }
  [[nodiscard]] std::size_t size() const {
    std::size_t total = 0;
    for (const Run& run : runs_) total += run.bytes.size();
    return total;
  }
  // No run is empty.
  [[nodiscard]] std::span<const Run> runs() const { return runs_; }
  [[nodiscard]] std::vector<Run> TakeRuns() { return std::exchange(runs_, {}); }

 private:
  std::vector<Run> runs_;
};

}  // namespace culvert
