// How much a stream's peer may send ahead of our reader.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/time.h"
#include "hbone/context.h"

namespace culvert::hbone {

// Credit that was given cannot be taken back, and a reader that stalls makes us hold all of it.
// So a window starts small, and doubles only while it is used up quickly by a reader that keeps up.
class ReceiveWindow {
 public:
  [[nodiscard]] static std::uint32_t InitialSize(const Settings& settings) {
    return std::min<std::uint32_t>(settings.max_stream_window, 128 * kKiB);
  }

  explicit ReceiveWindow(const Context& context)
      : round_start_(context.loop.now()), size_(InitialSize(context.settings)) {}

  void NoteReceived(std::size_t bytes) { uncredited_ += static_cast<std::uint32_t>(bytes); }
  // The credit that is due, now that the reader holds only `backlog` of what was received.
  [[nodiscard]] std::uint32_t TakeCredit(std::size_t backlog);
  // Call it after taking credit. Whether size() has grown, at the cost of the context's budget.
  [[nodiscard]] bool Grow(Context& context);
  // Goes straight to the largest size, outside the budget. Only for a window that has not grown.
  void Widen(const Settings& settings) {
    size_ = settings.max_stream_window;
    widened_ = true;
  }
  // Returns all growth to the budget.
  void Surrender(Context& context);

  [[nodiscard]] std::uint32_t size() const { return size_; }

 private:
  Instant round_start_;
  std::uint32_t size_;
  std::uint32_t uncredited_ = 0;
  std::uint32_t credited_in_round_ = 0;
  bool widened_ = false;
};

}  // namespace culvert::hbone
