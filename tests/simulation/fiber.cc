#include "tests/simulation/fiber.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

#include <bit>
#include <cstdint>
#include <utility>

#include "base/bytes.h"
#include "base/check.h"

namespace culvert::simulation {
namespace {

constexpr std::size_t kStackBytes = 256 * kKiB;

}  // namespace

Fiber::Fiber(std::function<void()> body)
    : body_(std::move(body)),
      stack_(std::make_unique_for_overwrite<char[]>(kStackBytes)) {  // NOLINT(*-avoid-c-arrays)
  CULVERT_CHECK(getcontext(&own_) == 0);
  own_.uc_stack = {.ss_sp = stack_.get(), .ss_size = kStackBytes};
  // makecontext() passes only arguments of the size of an int.
  const auto address = std::bit_cast<std::uint64_t>(this);
  makecontext(&own_, reinterpret_cast<void (*)()>(&Enter), 2, static_cast<unsigned>(address >> 32U),
              static_cast<unsigned>(address));
#ifdef __SANITIZE_THREAD__
  sanitizer_state_ = __tsan_create_fiber(0);
#endif
}

Fiber::~Fiber() {
  CULVERT_CHECK(finished_);
#ifdef __SANITIZE_THREAD__
  __tsan_destroy_fiber(sanitizer_state_);
#endif
}

void Fiber::Enter(unsigned high, unsigned low) {
  auto* fiber = std::bit_cast<Fiber*>((std::uint64_t{high} << 32U) | low);
  fiber->AfterResume();
  fiber->body_();
  fiber->finished_ = true;
  fiber->Suspend();
}

void Fiber::Resume() {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&caller_sanitizer_state_, stack_.get(), kStackBytes);
#endif
#ifdef __SANITIZE_THREAD__
  caller_sanitizer_state_ = __tsan_get_current_fiber();
  __tsan_switch_to_fiber(sanitizer_state_, 0);
#endif
  swapcontext(&caller_, &own_);
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(caller_sanitizer_state_, nullptr, nullptr);
#endif
}

void Fiber::Suspend() {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(finished_ ? nullptr : &sanitizer_state_, caller_stack_,
                                 caller_stack_bytes_);
#endif
#ifdef __SANITIZE_THREAD__
  __tsan_switch_to_fiber(caller_sanitizer_state_, 0);
#endif
  swapcontext(&own_, &caller_);
  AfterResume();
}

void Fiber::AfterResume() {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(sanitizer_state_, &caller_stack_, &caller_stack_bytes_);
#endif
}

}  // namespace culvert::simulation
