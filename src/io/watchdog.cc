#include "io/watchdog.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string_view>
#include <tuple>

#include "base/error.h"
#include "base/log.h"
#include "base/signal_mask.h"

namespace culvert::io {
namespace {

// The watchdog counts ticks and reads no clock, so a stop or a freeze of the process counts as one.
constexpr int kTicksPerTimeout = 10;

// NOLINTNEXTLINE(*-avoid-non-const-global-variables): a signal handler has nothing else.
[[gnu::tls_model("initial-exec")]] constinit thread_local Watchdog* own_watchdog = nullptr;

}  // namespace

Watchdog::Turn::Turn() {
  Watchdog* watchdog = own_watchdog;
  if (watchdog == nullptr) return;
  watchdog->ticks_in_turn_.store(0, std::memory_order_relaxed);
  watchdog->in_turn_.store(true, std::memory_order_release);
  // A tick before this point may have stopped the timer. None after it will.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (!watchdog->armed_.load(std::memory_order_relaxed)) watchdog->Arm();
}

Watchdog::Turn::~Turn() {
  if (own_watchdog != nullptr) own_watchdog->in_turn_.store(false, std::memory_order_release);
}

Watchdog::Watchdog(Duration timeout) : tick_(timeout / kTicksPerTimeout) {
  struct sigaction action{};
  action.sa_handler = OnSignal;
  action.sa_flags = SA_RESTART;
  sigevent event{.sigev_signo = SIGRTMIN, .sigev_notify = SIGEV_THREAD_ID};
  event._sigev_un._tid = ::gettid();  // NOLINT(*-union-access): glibc 2.36 has no name for it.
  timer_t timer{};
  if (::sigaction(SIGRTMIN, &action, nullptr) != 0 ||
      ::timer_create(CLOCK_MONOTONIC, &event, &timer) != 0) {
    log::Warn(log::kProxy, "a stuck worker will go unnoticed: no timer: {}", ErrnoText(errno));
    return;
  }
  timer_ = timer;
  own_watchdog = this;
  // Whoever started the process may have left it blocked.
  MaskSignals(SIG_UNBLOCK, {SIGRTMIN});
}

Watchdog::~Watchdog() {
  own_watchdog = nullptr;
  if (timer_) static_cast<void>(::timer_delete(*timer_));
}

void Watchdog::OnSignal(int /*number*/) {
  const int saved_errno = errno;
  if (own_watchdog != nullptr) own_watchdog->OnTick();
  errno = saved_errno;
}

void Watchdog::OnTick() {
  armed_ = false;
  if (!in_turn_) return;
  // The first tick may come at the very start of the turn.
  if (++ticks_in_turn_ <= kTicksPerTimeout) return Arm();
  constexpr std::string_view kVerdict = "culvert: a worker is stuck; ending the process\n";
  std::ignore = ::write(STDERR_FILENO, kVerdict.data(), kVerdict.size());
  std::abort();
}

void Watchdog::Arm() {
  armed_ = true;
  const auto seconds = std::chrono::floor<std::chrono::seconds>(tick_);
  const itimerspec once{.it_value = {seconds.count(), (tick_ - seconds).count()}};
  if (timer_) static_cast<void>(::timer_settime(*timer_, 0, &once, nullptr));
}

}  // namespace culvert::io
