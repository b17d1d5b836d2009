// Readiness, for descriptors that are not byte streams: listeners, UDP and netlink sockets.
#pragma once

#include <functional>

#include "base/unique_fd.h"
#include "io/owned_descriptor.h"

namespace culvert::io {

class Watch final : public OwnedDescriptor {
 public:
  // Owns `fd`, which is non-blocking. Calls `on_readable` once a turn while there is something to
  // read, or an error to collect.
  [[nodiscard]] static Handle<Watch> Start(Loop& loop, UniqueFd fd,
                                           std::function<void()> on_readable);

  // Makes no calls for `delay`. Use it when reading has failed for a reason that may pass.
  void Pause(Duration delay) { pause_.Start(delay); }

 private:
  friend Releaser;

  Watch(Loop& loop, UniqueFd fd, std::function<void()> on_readable);
  ~Watch() override = default;

  void Release() { Retire(); }
  void OnCompletion(Op op, int result, MutableBytes received) override;
  void Advance() override;
  void CloseNow() override { engine().Close(*this, /*reset=*/false); }

  std::function<void()> on_readable_;
  Timer pause_;
  bool readable_ = false;
};

}  // namespace culvert::io
