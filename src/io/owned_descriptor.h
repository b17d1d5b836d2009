// Descriptors that close in stages: they cancel, collect the last completion, close and are freed.
#pragma once

#include <memory>

#include "base/unique_fd.h"
#include "io/engine.h"
#include "io/loop.h"

namespace culvert::io {

// This deleter is for objects that may have to outlive their handle.
struct Releaser {
  template <typename T>
  void operator()(T* object) const {
    object->Release();
  }
};

// Dropping the handle is always safe, even inside one of the object's own callbacks, and no
// callback follows it.
template <typename T>
using Handle = std::unique_ptr<T, Releaser>;

// A heap-allocated descriptor that frees itself once it is retired and the kernel is done with it.
class OwnedDescriptor : public Descriptor, public Task {
 protected:
  OwnedDescriptor(Loop& loop, UniqueFd fd) : Descriptor(fd.Release()), loop_(loop) {
    set_owner(loop_.owner_);
    ++loop_.open_descriptors_;
  }
  ~OwnedDescriptor() override { --loop_.open_descriptors_; }

  [[nodiscard]] Loop& loop() const { return loop_; }
  [[nodiscard]] Engine& engine() const { return loop_.engine(); }
  [[nodiscard]] bool retired() const { return retired_; }

  void Retire() {
    retired_ = true;
    if (AnyInFlight()) engine().Cancel(*this);
    loop_.Defer(*this);
  }

  // Runs at the end of a turn in which it was deferred, until retirement. Whoever handles a
  // completion defers it.
  virtual void Advance() = 0;
  // Runs once, with nothing in flight, and must call Engine::Close().
  virtual void CloseNow() = 0;

 private:
  void RunTask() final {
    if (!retired_) return Advance();
    if (AnyInFlight()) return;
    CloseNow();
    delete this;
  }

  Loop& loop_;
  bool retired_ = false;
};

}  // namespace culvert::io
