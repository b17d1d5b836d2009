#include "bench/load/stopwatch.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <string_view>

#include "bench/load/sockets.h"

namespace culvert::load {
namespace {

void Announce(std::string_view line, bool then_pause) {
  sigset_t go_on;
  sigemptyset(&go_on);
  sigaddset(&go_on, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &go_on, nullptr);  // Before the driver can know to send it.
  fmt::print("{}\n", line);
  Must(std::fflush(stdout), "write");
  int received = 0;
  if (then_pause) sigwait(&go_on, &received);
}

double PercentileMicroseconds(const std::vector<Duration>& sorted, std::size_t percent) {
  if (sorted.empty()) return 0;
  const std::size_t rank = std::min(sorted.size() * percent / 100, sorted.size() - 1);
  return std::chrono::duration<double, std::micro>(sorted[rank]).count();
}

}  // namespace

Stopwatch::Stopwatch(const Options& options)
    : stepped_(options.stepped), duration_(options.duration) {
  if (stepped_) Announce("ready", true);
  start_ = Now();
}

void Stopwatch::Report(std::uint64_t work, std::vector<Duration> latencies) const {
  const std::chrono::duration<double> elapsed = Now() - start_;
  std::ranges::sort(latencies);
  Announce(
      fmt::format(R"({{"work": {}, "seconds": {}, "p50_us": {}, "p99_us": {}, "max_us": {}}})",
                  work, elapsed.count(), PercentileMicroseconds(latencies, 50),
                  PercentileMicroseconds(latencies, 99), PercentileMicroseconds(latencies, 100)),
      stepped_);
}

}  // namespace culvert::load
