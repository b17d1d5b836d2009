// A stream's flow-control window: how much its peer may send ahead of our reader.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/time.h"
#include "hbone/account.h"
#include "hbone/context.h"
#include "hbone/state.h"

namespace culvert::hbone {

// Credit that is not in use is not memory, so nobody is charged for it. But a reader that stalls
// makes us hold all of it. So a window is no larger than its path needs, and shrinks when memory is
// short.
class ReceiveWindow {
 public:
  [[nodiscard]] static std::uint32_t InitialSize(const Settings& settings) {
    return std::min<std::uint32_t>(settings.max_stream_window, 128 * kKiB);
  }

  explicit ReceiveWindow(const Context& context)
      : round_start_(context.loop.now()), size_(InitialSize(context.settings)) {}

  // Each sets the first size, and must come before anything is received.
  // Takes as much of `needed` as the account can risk on a stream that has proved nothing. Returns
  // whether size() has grown.
  bool StartAt(std::size_t needed, const Settings& settings, const Account& account);
  // Takes the largest size for good.
  void Widen(const Settings& settings) {
    size_ = settings.max_stream_window;
    widened_ = true;
  }
  // Imports the predecessor's window. It cannot be refused, because the peer has been promised it.
  void Import(const Settings& settings, const StreamState& state);

  // Tells whether the peer was allowed to send these bytes too. The peer uses the protocol's
  // default window until it has seen the `advertised` one, which a predecessor with other settings
  // may have chosen.
  [[nodiscard]] bool Admits(std::size_t bytes, std::uint32_t advertised) const {
    return uncredited_ + bytes <= std::max({size_, advertised, kFirstWindowBytes});
  }
  // Tells whether the connection's credit for these bytes is due at once. It is, unless the window
  // is widened and memory is short. Then the whole tunnel is slowed, since this window cannot be.
  [[nodiscard]] bool NoteReceived(const Account& account, std::size_t bytes);
  // Returns the stream's credit that is due, now that the reader holds only `backlog` bytes.
  [[nodiscard]] std::uint32_t TakeCredit(std::size_t backlog);
  // Returns up to `limit` of the connection's credit that was held back.
  [[nodiscard]] std::uint32_t TakeWithheld(std::uint32_t limit) {
    const std::uint32_t credit = std::min(limit, withheld_);
    withheld_ -= credit;
    return credit;
  }

  // Returns how much of `credit` to keep from the peer, and takes that off size().
  [[nodiscard]] std::uint32_t Shrink(std::uint32_t credit, const Settings& settings,
                                     const Account& account);
  // A round is half a window. If one is over and the window could grow, this returns its time.
  [[nodiscard]] std::optional<Duration> EndRound(const Context& context, const Account& account);
  // Doubles size(). Call it only after EndRound() has returned a time.
  void Grow(const Settings& settings) { size_ = Doubled(settings); }

  [[nodiscard]] std::uint32_t size() const { return size_; }
  [[nodiscard]] std::uint32_t uncredited() const { return uncredited_; }
  [[nodiscard]] bool widened() const { return widened_; }

 private:
  // The kernel takes about this much for an application that reads nothing, so it earns no growth.
  static constexpr std::int32_t kUnprovenBytes = 192 * kKiB;

  [[nodiscard]] std::uint32_t Doubled(const Settings& settings) const {
    return std::min(2 * size_, settings.max_stream_window);
  }

  Instant round_start_;
  std::uint32_t size_;
  std::uint32_t uncredited_ = 0;
  std::int32_t credited_in_round_ = -kUnprovenBytes;
  std::uint32_t withheld_ = 0;
  bool widened_ = false;
};

}  // namespace culvert::hbone
