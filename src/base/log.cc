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
constexpr Duration kFlushPatience = std::chrono::seconds(2);

// What settles most calls of Enabled() without the filter's lock.
struct Shortcuts {
  Level quietest = Level::kInfo;
  Level loudest = Level::kInfo;
  Level access = Level::kInfo;
  Level padding = Level::kOff;  // Four bytes are lock-free everywhere; three are not.
};

struct State {
  std::atomic<Shortcuts> shortcuts{Shortcuts{}};
  std::atomic<Format> format{Format::kPlain};
  std::mutex filter_mutex;
  Filter filter{Level::kInfo};
  std::once_flag sink_once;
  std::atomic<Sink*> sink{nullptr};
};

// Never destroyed: libraries' threads may log while the process exits.
State& TheState() {
  static State& state = *new State;  // NOLINT(*-owning-memory,*-avoid-non-const-global-variables)
  return state;
}

std::string DescribeGap(std::uint64_t dropped_lines) {
  std::string line;
  AppendLine(line, TheState().format,
             {std::chrono::system_clock::now(), Level::kWarn, kApp,
              fmt::format("dropped {} log lines: standard output is too slow", dropped_lines)});
  return line;
}

// Its thread starts with the first line.
Sink& TheSink() {
  State& state = TheState();
  std::call_once(state.sink_once, [&state] {
    state.sink = new Sink(STDOUT_FILENO, DescribeGap);  // NOLINT(*-owning-memory)
    static_cast<void>(std::atexit(Flush));
  });
  return *state.sink;
}

}  // namespace

bool Enabled(Level level, std::string_view target) {
  State& state = TheState();
  const Shortcuts shortcuts = state.shortcuts.load(std::memory_order_relaxed);
  if (level > shortcuts.loudest) return false;
  if (level <= shortcuts.quietest) return true;
  if (target == kAccess) return level <= shortcuts.access;
  const std::scoped_lock lock(state.filter_mutex);
  return level <= state.filter.LevelFor(target);
}

void Write(Level level, std::string_view target, std::string_view message,
           std::span<const Field> fields) {
  constexpr std::size_t kUsualLineBytes = 768;
  std::string line;
  line.reserve(kUsualLineBytes);
  AppendLine(line, TheState().format,
             {std::chrono::system_clock::now(), level, target, message, fields});
  TheSink().Push(line);
}

void SetFormat(Format format) { TheState().format = format; }

void SetFilter(Filter filter) {
  State& state = TheState();
  const std::scoped_lock lock(state.filter_mutex);
  state.shortcuts = {filter.Quietest(), filter.Loudest(), filter.LevelFor(kAccess)};
  state.filter = std::move(filter);
}

Filter CurrentFilter() {
  State& state = TheState();
  const std::scoped_lock lock(state.filter_mutex);
  return state.filter;
}

void Flush() {
  if (Sink* sink = TheState().sink) sink->Flush(kFlushPatience);
}

std::uint64_t DroppedLines() {
  const Sink* sink = TheState().sink;
  return sink != nullptr ? sink->dropped() : 0;
}

}  // namespace culvert::log
