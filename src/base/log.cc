#include "base/log.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string>

#include "base/log_filter.h"
#include "base/log_line.h"
#include "base/log_sink.h"

namespace culvert::log {
namespace {

// An exit must not hang on a reader that has stopped.
constexpr Duration kFlushTimeout = std::chrono::seconds(2);

// These levels answer most calls of Enabled() without the filter's lock.
struct CachedLevels {
  Level least_verbose = Level::kInfo;
  Level most_verbose = Level::kInfo;
  Level access = Level::kInfo;
  Level padding = Level::kOff;  // Four bytes are lock-free everywhere; three are not.
};

struct State {
  std::atomic<CachedLevels> cached_levels{CachedLevels{}};
  std::atomic<Format> format{Format::kPlain};
  std::mutex filter_mutex;
  Filter filter{Level::kInfo};
  std::once_flag sink_once;
  std::atomic<Sink*> sink{nullptr};
};

// The state is never destroyed, because libraries' threads may log while the process exits.
State& GlobalState() {
  static State& state = *new State;  // NOLINT(*-owning-memory,*-avoid-non-const-global-variables)
  return state;
}

std::string DescribeGap(std::uint64_t dropped_lines) {
  std::string line;
  AppendLine(line, GlobalState().format,
             {std::chrono::system_clock::now(), Level::kWarn, kApp,
              fmt::format("dropped {} log lines: standard output is too slow", dropped_lines)});
  return line;
}

// The sink's thread starts with the first line.
Sink& GlobalSink() {
  State& state = GlobalState();
  std::call_once(state.sink_once, [&state] {
    state.sink = new Sink(STDOUT_FILENO, DescribeGap);  // NOLINT(*-owning-memory)
    static_cast<void>(std::atexit(Flush));
  });
  return *state.sink;
}

}  // namespace

bool Enabled(Level level, std::string_view target) {
  State& state = GlobalState();
  const CachedLevels cached_levels = state.cached_levels.load(std::memory_order_relaxed);
  if (level > cached_levels.most_verbose) return false;
  if (level <= cached_levels.least_verbose) return true;
  if (target == kAccess) return level <= cached_levels.access;
  const std::scoped_lock lock(state.filter_mutex);
  return level <= state.filter.LevelFor(target);
}

void Write(Level level, std::string_view target, std::string_view message,
           std::span<const Field> fields) {
  constexpr std::size_t kUsualLineBytes = 768;
  std::string line;
  line.reserve(kUsualLineBytes);
  AppendLine(line, GlobalState().format,
             {std::chrono::system_clock::now(), level, target, message, fields});
  GlobalSink().Push(line);
}

void SetFormat(Format format) { GlobalState().format = format; }

void SetFilter(Filter filter) {
  State& state = GlobalState();
  const std::scoped_lock lock(state.filter_mutex);
  state.cached_levels = {filter.LeastVerbose(), filter.MostVerbose(), filter.LevelFor(kAccess)};
  state.filter = std::move(filter);
}

Filter CurrentFilter() {
  State& state = GlobalState();
  const std::scoped_lock lock(state.filter_mutex);
  return state.filter;
}

void Flush() {
  if (Sink* sink = GlobalState().sink) sink->Flush(kFlushTimeout);
}

std::uint64_t DroppedLines() {
  const Sink* sink = GlobalState().sink;
  return sink != nullptr ? sink->dropped() : 0;
}

}  // namespace culvert::log
