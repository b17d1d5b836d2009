#include "admin/profiles/cpu_profiler.h"

#include <execinfo.h>
#include <sys/time.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <span>
#include <thread>

#include "base/check.h"

namespace culvert::admin {
namespace {

constexpr int kMaxFrames = 64;
// The samples take 32 MiB of address space, touched only as it fills. Later samples are dropped.
constexpr std::size_t kMaxSamples = std::size_t{64} * 1024;

}  // namespace

struct CpuProfiler::Samples {
  struct Trace {
    std::array<void*, kMaxFrames> frames;
    std::uint8_t first;  // The index of the interrupted frame.
    std::uint8_t end;
  };

  std::atomic<std::size_t> count{0};  // It goes on counting when `traces` is full.
  std::array<Trace, kMaxSamples> traces;
};

namespace {

// NOLINTBEGIN(*-avoid-non-const-global-variables): a signal handler has nothing else.
std::atomic<CpuProfiler::Samples*> active_samples{nullptr};
std::atomic<int> running_handlers{0};
// NOLINTEND(*-avoid-non-const-global-variables)

// Once it has been called, backtrace() neither allocates nor locks (glibc 2.35 and GCC 12).
void OnProfilingSignal(int /*number*/) {
  const int saved_errno = errno;
  ++running_handlers;
  CpuProfiler::Samples* samples = active_samples;
  const std::size_t index = samples != nullptr ? samples->count++ : kMaxSamples;
  if (index < kMaxSamples) {
    CpuProfiler::Samples::Trace& trace = samples->traces[index];
    trace.end = static_cast<std::uint8_t>(::backtrace(trace.frames.data(), kMaxFrames));
    const auto frames = std::span(trace.frames).first(trace.end);
    const auto trampoline = std::ranges::find(frames, __builtin_return_address(0));
    trace.first =
        static_cast<std::uint8_t>(trampoline == frames.end() ? 0 : trampoline - frames.begin() + 1);
  }
  --running_handlers;
  errno = saved_errno;
}

// An interval of zero stops the timer.
void SetProfilingTimer(std::chrono::microseconds period) {
  const timeval interval{period.count() / std::micro::den, period.count() % std::micro::den};
  const itimerval timer{interval, interval};
  ::setitimer(ITIMER_PROF, &timer, nullptr);
}

// The handler stays: a signal that is still on its way would otherwise end the process.
void StopSampling() {
  SetProfilingTimer({});
  active_samples = nullptr;
  while (running_handlers > 0) std::this_thread::yield();
}

Duration ProcessCpuTime() {
  timespec used{};
  static_cast<void>(::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used));
  return std::chrono::seconds(used.tv_sec) + Duration(used.tv_nsec);
}

}  // namespace

CpuProfiler::CpuProfiler(unsigned samples_per_second)
    : samples_(std::make_unique_for_overwrite<Samples>()),
      started_at_(std::chrono::steady_clock::now()),
      cpu_time_at_start_(ProcessCpuTime()) {
  void* frame = nullptr;
  ::backtrace(&frame, 1);  // Loads the unwinder.
  CULVERT_CHECK(active_samples.exchange(samples_.get()) == nullptr);
  struct sigaction action{};
  action.sa_handler = OnProfilingSignal;
  action.sa_flags = SA_RESTART;
  ::sigaction(SIGPROF, &action, nullptr);
  SetProfilingTimer(std::chrono::microseconds(std::micro::den / samples_per_second));
}

CpuProfiler::~CpuProfiler() { StopSampling(); }

Profile CpuProfiler::Finish() {
  StopSampling();
  const std::size_t count = samples_->count;
  Profile profile{.count = {"samples", "count"},
                  .amount = {"cpu", "nanoseconds"},
                  .period = (ProcessCpuTime() - cpu_time_at_start_).count() /
                            static_cast<std::int64_t>(std::max<std::size_t>(count, 1)),
                  .duration = std::chrono::steady_clock::now() - started_at_};
  for (const auto& trace : std::span(samples_->traces).first(std::min(count, kMaxSamples))) {
    Stack stack;
    for (std::size_t i = trace.first; i < trace.end; ++i) {
      // A return address is the instruction after the call.
      stack.push_back(reinterpret_cast<std::uintptr_t>(trace.frames[i]) - (stack.empty() ? 0 : 1));
    }
    Profile::Tally& tally = profile.stacks[stack];
    ++tally.count;
    tally.amount += profile.period;
  }
  return profile;
}

}  // namespace culvert::admin
