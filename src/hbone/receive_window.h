// A stream's flow-control window: how much its peer may send ahead of our reader.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/time.h"
#include "hbone/account.h"
#include "hbone/context.h"
#include "hbone/state.h"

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

  // Tells whether the peer was allowed to send these bytes too. The peer uses the protocol's
  // default window until it has seen the `advertised` one, which a predecessor with other settings
  // may have chosen.
  [[nodiscard]] bool Admits(std::size_t bytes, std::uint32_t advertised) const {
    return uncredited_ + bytes <= std::max({size_, advertised, kFirstWindowBytes});
  }
  // Tells whether the connection's credit for these bytes is due at once. It is, unless widened
  // windows hold more than their budget. Then the whole tunnel is slowed, since nothing else can
  // bound them.
  [[nodiscard]] bool NoteReceived(Context& context, std::size_t bytes);
  // Returns the stream's credit that is due, now that the reader holds only `backlog` bytes.
  [[nodiscard]] std::uint32_t TakeCredit(Context& context, std::size_t backlog);
  // Returns up to `limit` of the connection's credit that was held back.
  [[nodiscard]] std::uint32_t TakeWithheld(std::uint32_t limit) {
    const std::uint32_t credit = std::min(limit, withheld_);
    withheld_ -= credit;
    return credit;
  }
  // Call it after taking credit. Returns whether size() has grown, at the cost of the context's
  // budget.
  [[nodiscard]] bool Grow(Context& context, Account& account);
  // Goes straight to the largest size, on the budget for widened windows. Call it before anything
  // is received.
  void Widen(const Settings& settings) {
    size_ = settings.max_stream_window;
    widened_ = true;
  }
  // Imports the predecessor's window. It cannot be refused, because the peer has been promised it.
  void Import(Context& context, Account& account, const StreamState& state);
  // Each returns to one of the two budgets what was taken from it.
  void ReturnGrowth(Context& context, Account& account);
  void ReturnWidened(Context& context);

  [[nodiscard]] std::uint32_t size() const { return size_; }
  [[nodiscard]] std::uint32_t uncredited() const { return uncredited_; }
  [[nodiscard]] bool widened() const { return widened_; }

 private:
  // The kernel takes about this much for an application that reads nothing, so it earns no growth.
  static constexpr std::int32_t kUnprovenBytes = 192 * kKiB;

  Instant round_start_;
  std::uint32_t size_;
  std::uint32_t uncredited_ = 0;
  std::int32_t credited_in_round_ = -kUnprovenBytes;
  std::uint32_t withheld_ = 0;
  bool widened_ = false;
};

}  // namespace culvert::hbone
