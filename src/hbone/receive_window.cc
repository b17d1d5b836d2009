#include "hbone/receive_window.h"

#include <chrono>
#include <utility>

namespace culvert::hbone {
namespace {

// A round is half a window. One that takes longer than any path's round trip was not held back by
// the window.
constexpr Duration kQuickRound = std::chrono::milliseconds(250);
// Growth stays with a stream while it lives, idle or not. Giving each only a share of what is left
// keeps the first few from using the budget up.
constexpr std::size_t kSharesOfBudget = 16;
// Likewise an account with many streams grows no further once it holds this many times what is
// left. With no other account that is three quarters of the budget.
constexpr std::size_t kMostHeldPerSpare = 3;

}  // namespace

bool ReceiveWindow::NoteReceived(Context& context, std::size_t bytes) {
  const auto count = static_cast<std::uint32_t>(bytes);
  uncredited_ += count;
  if (!widened_) return true;
  context.spare_widened_bytes -= count;
  if (context.spare_widened_bytes >= 0) return true;
  withheld_ += count;
  return false;
}

std::uint32_t ReceiveWindow::TakeCredit(Context& context, std::size_t backlog) {
  if (backlog >= uncredited_) return 0;
  const std::uint32_t credit = uncredited_ - static_cast<std::uint32_t>(backlog);
  uncredited_ -= credit;
  // Rounds may not end for long, and the sum must not overflow.
  credited_in_round_ = static_cast<std::int32_t>(
      std::min<std::int64_t>(std::int64_t{credited_in_round_} + credit, size_ / 2));
  if (widened_) context.spare_widened_bytes += credit;
  return credit;
}

bool ReceiveWindow::Grow(Context& context, Account& account) {
  if (widened_ || std::cmp_less(credited_in_round_, size_ / 2) || account.slowed()) return false;
  credited_in_round_ = 0;
  const Instant now = context.loop.now();
  const bool quick = now - std::exchange(round_start_, now) < kQuickRound;
  const bool reader_keeps_up = uncredited_ <= size_ / 4;
  const std::uint32_t growth = std::min(size_, context.settings.max_stream_window - size_);
  if (!quick || !reader_keeps_up || growth == 0 ||
      growth > context.spare_window_bytes / kSharesOfBudget ||
      account.window_growth() / kMostHeldPerSpare >= context.spare_window_bytes) {
    return false;
  }
  account.OnWindowGrowth(0, growth);
  context.spare_window_bytes -= growth;
  size_ += growth;
  return true;
}

// A size that our own settings and budget would not have given counts as widened.
void ReceiveWindow::Import(Context& context, Account& account, const StreamState& state) {
  const std::uint32_t initial = InitialSize(context.settings);
  round_start_ = {};
  size_ = state.receive_window_size;
  uncredited_ = size_ - state.receive_window;
  widened_ = state.widened || size_ < initial || size_ > context.settings.max_stream_window ||
             size_ - initial > context.spare_window_bytes;
  if (widened_) {
    context.spare_widened_bytes -= uncredited_;
  } else {
    context.spare_window_bytes -= size_ - initial;
    account.OnWindowGrowth(0, size_ - initial);
  }
}

void ReceiveWindow::ReturnGrowth(Context& context, Account& account) {
  if (widened_) return;
  const std::uint32_t initial = InitialSize(context.settings);
  const std::uint32_t growth = std::exchange(size_, initial) - initial;
  context.spare_window_bytes += growth;
  account.OnWindowGrowth(growth, 0);
}

void ReceiveWindow::ReturnWidened(Context& context) {
  if (widened_) context.spare_widened_bytes += std::exchange(uncredited_, 0);
}

}  // namespace culvert::hbone
