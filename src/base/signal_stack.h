#pragma once

#include <array>
#include <csignal>
#include <memory>

#include "base/bytes.h"
#include "base/pinned.h"

namespace culvert {

// Gives the calling thread a spare stack, so that the overflow of its own can still be reported.
class SignalStack : Pinned {
 public:
  SignalStack() {
    const stack_t stack{.ss_sp = memory_->data(), .ss_size = memory_->size()};
    ::sigaltstack(&stack, &previous_);
  }
  ~SignalStack() { ::sigaltstack(&previous_, nullptr); }

 private:
  using Memory = std::array<char, 64 * kKiB>;

  std::unique_ptr<Memory> memory_ = std::make_unique_for_overwrite<Memory>();
  stack_t previous_{.ss_flags = SS_DISABLE};
};

}  // namespace culvert
