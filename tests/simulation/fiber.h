// A stack of its own for blocking code, so that it runs in lockstep with the rest on one thread.
#pragma once

#include <ucontext.h>

#include <cstddef>
#include <functional>
#include <memory>

#include "base/pinned.h"

namespace culvert::simulation {

class Fiber : Pinned {
 public:
  explicit Fiber(std::function<void()> body);
  // The body must have returned.
  ~Fiber();

  // Runs the body until it calls Suspend() or returns. No fiber may call this.
  void Resume();
  void Suspend();
  [[nodiscard]] bool finished() const { return finished_; }

 private:
  static void Enter(unsigned high, unsigned low);
  void AfterResume();

  std::function<void()> body_;
  std::unique_ptr<char[]> stack_;  // NOLINT(*-avoid-c-arrays): it must stay uninitialised.
  ucontext_t own_{};
  ucontext_t caller_{};
  bool finished_ = false;

  // The sanitizers must be told of each change of stack.
  [[maybe_unused]] void* sanitizer_state_ = nullptr;
  [[maybe_unused]] void* caller_sanitizer_state_ = nullptr;
  [[maybe_unused]] const void* caller_stack_ = nullptr;
  [[maybe_unused]] std::size_t caller_stack_bytes_ = 0;
};

}  // namespace culvert::simulation
