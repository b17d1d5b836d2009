#include "io/watch.h"

#include <utility>

namespace culvert::io {
namespace {

// The kernel can refuse a poll when it is short of memory. The watch tries again after this delay.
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
      pause_(loop, [this] { this->loop().Defer(*this); }) {
  set_shared(true);  // A listener may be shared, and passes its options on to what it accepts.
}

void Watch::OnCompletion(Op /*op*/, int result, MutableBytes /*received*/) {
  loop().Defer(*this);
  if (retired() || pause_.running()) return;
  if (result < 0) return Pause(kRetryDelay);
  readable_ = true;
}

// This runs after the turn's messages, so what arrives after a change of configuration sees it.
void Watch::Advance() {
  if (std::exchange(readable_, false)) on_readable_();
  if (!retired() && !AnyInFlight() && !pause_.running()) engine().AwaitReadable(*this);
}

}  // namespace culvert::io
