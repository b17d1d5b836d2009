#include "io/acceptor.h"

#include <cerrno>
#include <utility>

#include "base/log.h"

namespace culvert::io {
namespace {

// After this many, the owner's open connections get their turn.
constexpr int kAcceptsPerBatch = 32;
// This is more than any listen queue holds.
constexpr int kLongestQueue = 1 << 16;
// When descriptors run out, the listener stays readable. Without a pause the loop would spin.
constexpr Duration kPauseWhenStarved = std::chrono::milliseconds(50);

}  // namespace

Acceptor::Acceptor(Loop& loop, UniqueFd listener, Callback on_accept)
    : loop_(loop),
      on_accept_(std::move(on_accept)),
      watch_(Watch::Start(loop, std::move(listener), [this] {
        left_in_batch_ = kAcceptsPerBatch;
        if (!is_linked()) RunTask();
      })) {}

void Acceptor::RunTask() {
  const Loop::OwnerScope scope(loop_, watch_->owner());
  while (left_in_batch_ > 0) {
    if (loop_.SlotIsOver()) return loop_.Postpone(*this);
    --left_in_batch_;
    if (!AcceptOne() || loop_.has_messages()) return;
  }
}

void Acceptor::AcceptQueued() {
  for (int count = 0; count < kLongestQueue; ++count) {
    if (!AcceptOne()) break;
  }
}

bool Acceptor::AcceptOne() {
  Result<Accepted, int> accepted = loop_.engine().Accept(*watch_);
  const int error = accepted ? 0 : accepted.error();
  if (error == EAGAIN) {
    starved_ = false;
    return false;
  }
  if (error == ECONNABORTED || error == EINTR) return true;
  if (error != 0) {
    if (!std::exchange(starved_, true)) {
      log::Warn(log::kProxy, "cannot accept connections for now: {}", ErrnoText(error));
    }
    watch_->Pause(kPauseWhenStarved);
    return false;
  }
  on_accept_(std::move(accepted->socket), accepted->peer);
  return true;
}

}  // namespace culvert::io
