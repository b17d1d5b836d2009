#include "io/socket_meter.h"

#include <utility>

namespace culvert::io {
namespace {

constexpr int kPeriodsWhileSteady = 8;
constexpr int kSocketsPerLookAtTheClock = 64;
// When a steady socket has grown by this much, others like it may be filling too.
constexpr std::size_t kSurprisingGrowthBytes = 32 * kKiB;

}  // namespace

SocketMeter::SocketMeter(Loop& loop, Account& account, Duration period)
    : loop_(loop), account_(account), period_(period), timer_(loop, [this] { Sweep(); }) {}

void SocketMeter::Note(Subject& subject) {
  if (std::exchange(subject.changing_, true)) return;
  subject.unlink();
  changing_.push_back(subject);
  if (!std::exchange(sweeps_soon_, true)) timer_.Start(period_);
}

void SocketMeter::Forget(Subject& subject) {
  subject.unlink();
  if (subject.metered_bytes_ > 0) {
    account_.OnSocketMemory(std::exchange(subject.metered_bytes_, 0), 0);
  }
}

void SocketMeter::Sweep() {
  if (due_.empty()) {
    due_.swap(changing_);
    if (loop_.now() >= steady_due_) {
      due_.splice(due_.end(), steady_);
      steady_due_ = loop_.now() + (kPeriodsWhileSteady * period_);
    }
  }
  // With as much time as a slot has to fill sockets, measuring keeps up.
  const Instant end = loop_.engine().Now() + loop_.scheduler().slot_length();
  for (int count = 1; !due_.empty(); ++count) {
    Measure(PopFront(due_));
    if (count % kSocketsPerLookAtTheClock == 0 && loop_.engine().Now() >= end) break;
  }
  sweeps_soon_ = !due_.empty() || !changing_.empty();
  if (sweeps_soon_) return timer_.Start(due_.empty() ? period_ : Duration::zero());
  if (!steady_.empty()) timer_.StartAt(steady_due_);
}

void SocketMeter::Measure(Subject& subject) {
  const auto after = static_cast<std::uint32_t>(subject.MeasureMemory());
  const std::uint32_t before = std::exchange(subject.metered_bytes_, after);
  subject.unmetered_bytes_ = 0;
  if (!subject.changing_ && after >= before + kSurprisingGrowthBytes) steady_due_ = loop_.now();
  subject.changing_ = after != before;
  if (subject.changing_) {
    changing_.push_back(subject);
    account_.OnSocketMemory(before, after);
  } else if (after > 0 || subject.Paused()) {
    steady_.push_back(subject);
  }
}

}  // namespace culvert::io
