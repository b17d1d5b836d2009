#include "io/stall_monitor.h"

namespace culvert::io {
namespace {

// This many sweeps in a row must find a peer silent. One is not enough: after an idle spell, a
// single lost packet looks the same.
constexpr std::uint8_t kStrikes = 5;

}  // namespace

StallMonitor::StallMonitor(Loop& loop, Duration timeout)
    : period_(timeout / kStrikes), timer_(loop, [this] { Sweep(); }) {}

void StallMonitor::NoteSend(Subject& subject) {
  if (subject.is_linked() || period_ == Duration::zero()) return;
  sending_.push_back(subject);
  if (!timer_.running()) timer_.Start(period_);
}

void StallMonitor::Sweep() {
  List<Subject> batch;
  batch.swap(sending_);
  while (!batch.empty()) {
    Subject& subject = PopFront(batch);
    const SendProgress progress = subject.Progress();
    const bool waiting = progress.unacknowledged_bytes > 0;
    const bool silent = waiting && progress.retrying && progress.silence >= period_ / 2;
    subject.strikes_ = static_cast<std::uint8_t>(silent ? subject.strikes_ + 1 : 0);
    if (subject.strikes_ == kStrikes) {
      subject.OnStalled();
    } else if (waiting) {
      NoteSend(subject);
    }
  }
}

}  // namespace culvert::io
