#include "hbone/receive_window.h"

#include <utility>

namespace culvert::hbone {
namespace {

// The free memory must hold this many windows of the size that a new stream gets, and this many of
// the size that a stream grows to.
constexpr std::size_t kFirstWindowsInFreeMemory = 256;
constexpr std::size_t kGrownWindowsInFreeMemory = 8;

}  // namespace

bool ReceiveWindow::StartAt(std::size_t needed, const Settings& settings, const Account& account) {
  if (needed <= size_ || account.slowed()) return false;
  const auto size = static_cast<std::uint32_t>(std::min<std::size_t>(
      {needed, settings.max_stream_window, account.free_bytes() / kFirstWindowsInFreeMemory}));
  if (size <= size_) return false;
  size_ = size;
  return true;
}

// A size that our own settings would not have given counts as widened.
void ReceiveWindow::Import(const Settings& settings, const StreamState& state) {
  round_start_ = {};
  size_ = state.receive_window_size;
  uncredited_ = size_ - state.receive_window;
  widened_ = state.widened || size_ < InitialSize(settings) || size_ > settings.max_stream_window;
}

bool ReceiveWindow::NoteReceived(const Account& account, std::size_t bytes) {
  const auto count = static_cast<std::uint32_t>(bytes);
  uncredited_ += count;
  if (!widened_ || !account.slowed()) return true;
  withheld_ += count;
  return false;
}

std::uint32_t ReceiveWindow::TakeCredit(std::size_t backlog) {
  if (backlog >= uncredited_) return 0;
  const std::uint32_t credit = uncredited_ - static_cast<std::uint32_t>(backlog);
  uncredited_ -= credit;
  // Rounds may not end for long, and the sum must not overflow.
  credited_in_round_ = static_cast<std::int32_t>(
      std::min<std::int64_t>(std::int64_t{credited_in_round_} + credit, size_ / 2));
  return credit;
}

std::uint32_t ReceiveWindow::Shrink(std::uint32_t credit, const Settings& settings,
                                    const Account& account) {
  const std::uint32_t least = InitialSize(settings);
  if (widened_ || size_ <= least || !account.slowed()) return 0;
  const std::uint32_t kept = std::min(credit, size_ - least);
  size_ -= kept;
  return kept;
}

std::optional<Duration> ReceiveWindow::EndRound(const Context& context, const Account& account) {
  if (widened_ || std::cmp_less(credited_in_round_, size_ / 2)) return std::nullopt;
  credited_in_round_ = 0;
  const Duration round = context.loop.now() - std::exchange(round_start_, context.loop.now());
  const std::uint32_t next = Doubled(context.settings);
  const bool reader_keeps_up = uncredited_ <= size_ / 4;
  if (next <= size_ || !reader_keeps_up || account.slowed() ||
      next > account.free_bytes() / kGrownWindowsInFreeMemory) {
    return std::nullopt;
  }
  return round;
}

}  // namespace culvert::hbone
