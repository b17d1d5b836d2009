#include "io/watch.h"

#include <utility>

namespace culvert::io {
namespace {

// After the kernel refused to watch, for want of memory.
constexpr Duration kRetryDelay = std::chrono::milliseconds(100);

}  // namespace

Handle<Watch> Watch::Start(Loop& loop, UniqueFd fd, std::function<void()> on_readable) {
  Handle<Watch> watch(new Watch(loop, std::move(fd), std::move(on_readable)));
  loop.Defer(*watch);
  return watch;
}

Watch::Watch(Loop& loop, UniqueFd fd, std::function<void()> on_readable)
    : OwnedDescriptor(loop, std::move(fd)),
      on_readable_(std::move(on_readable)),
      rest_(loop, [this] { this->loop().Defer(*this); }) {
  notes().shared = true;  // A listener may be, and passes its options on to what it accepts.
}

void Watch::OnCompletion(Op /*op*/, int result, MutableBytes /*received*/) {
  loop().Defer(*this);
  if (retired() || rest_.running()) return;
  if (result < 0) return Rest(kRetryDelay);
  readable_ = true;
}

// Called after the turn's messages, so that what arrives after a change of configuration meets it.
void Watch::Advance() {
  if (std::exchange(readable_, false)) on_readable_();
  if (!retired() && !AnyInFlight() && !rest_.running()) engine().AwaitReadable(*this);
}

}  // namespace culvert::io
