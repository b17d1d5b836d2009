#include "app/process/crash_report.h"

#include <absl/debugging/symbolize.h>
#include <execinfo.h>
#include <fmt/format.h>
#include <link.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>

#include "base/log.h"
#include "base/signal_mask.h"

namespace culvert::app {
namespace {

constexpr std::array kFatalSignals = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
// An unoptimised build can be over 64 deep in an HTTP handler.
constexpr int kMaxReportedFrames = 256;
// The report may hang on a full pipe, or on a lock that the faulting thread holds.
constexpr time_t kReportSeconds = 10;
// A shell reports a fatal signal as this status plus the signal's number.
constexpr int kSignalledStatus = 128;

// NOLINTBEGIN(*-avoid-non-const-global-variables): a signal handler has nothing else.
std::span<const unsigned char> build_id;
std::atomic<int> fatal_signal{0};
// NOLINTEND(*-avoid-non-const-global-variables)

// `notes` is one of the program's own PT_NOTE segments.
std::span<const unsigned char> BuildIdIn(std::span<const unsigned char> notes, std::size_t align) {
  const auto padded = [align](std::size_t size) { return (size + align - 1) / align * align; };
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    ElfW(Nhdr) note{};
    std::memcpy(&note, notes.data(), sizeof(note));
    const std::size_t start = padded(sizeof(note) + note.n_namesz);
    if (start + note.n_descsz > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID) return notes.subspan(start, note.n_descsz);
    notes = notes.subspan(std::min(padded(start + note.n_descsz), notes.size()));
  }
  return {};
}

int FindBuildId(dl_phdr_info* object, std::size_t /*size*/, void* /*unused*/) {
  for (const auto& header : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (header.p_type != PT_NOTE || !build_id.empty()) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
    const auto* start = reinterpret_cast<const unsigned char*>(object->dlpi_addr + header.p_vaddr);
    build_id = BuildIdIn({start, header.p_memsz}, std::max<std::size_t>(header.p_align, 4));
  }
  return 1;  // The program comes first, and the libraries are not wanted.
}

// Writes to standard error. It neither allocates nor locks.
template <typename... Args>
void Report(fmt::format_string<Args...> format, Args&&... args) {
  std::array<char, 512> text{};
  const auto made = fmt::format_to_n(text.data(), text.size(), format, std::forward<Args>(args)...);
  std::ignore = ::write(STDERR_FILENO, text.data(), std::min(made.size, text.size()));
}

void ReportBacktrace() {
  std::array<void*, kMaxReportedFrames> frames{};
  const auto count = static_cast<std::size_t>(::backtrace(frames.data(), kMaxReportedFrames));
  for (std::size_t i = 0; i < count; ++i) {
    std::array<char, 256> name{};
    // A return address is the instruction after the call, which may be in the next function.
    const bool named = absl::Symbolize(static_cast<char*>(frames[i]) - 1, name.data(), name.size());
    Report("  #{} {} ", i, named ? name.data() : "?");
    ::backtrace_symbols_fd(&frames[i], 1, STDERR_FILENO);
  }
}

[[noreturn]] void DieOfFatalSignal(int /*number*/) {
  const int number = fatal_signal;
  static_cast<void>(std::signal(number, SIG_DFL));
  MaskSignals(SIG_UNBLOCK, {number});
  static_cast<void>(std::raise(number));
  // The first process of a container is immune to its own signals.
  ::_exit(kSignalledStatus + number);
}

void OnFatalSignal(int number) {
  if (int none = 0; !fatal_signal.compare_exchange_strong(none, number)) {
    while (true) ::pause();  // The first report ends the process, by its deadline at the latest.
  }
  static_cast<void>(std::signal(SIGALRM, DieOfFatalSignal));
  const itimerval deadline{.it_value = {.tv_sec = kReportSeconds}};
  ::setitimer(ITIMER_REAL, &deadline, nullptr);

  std::array<char, 16> thread{};
  ::prctl(PR_GET_NAME, thread.data());  // NOLINT(*-vararg)
  Report("culvert: fatal signal SIG{} in thread {}; version {}, build id {:02x}\n",
         ::sigabbrev_np(number), thread.data(), CULVERT_VERSION, fmt::join(build_id, ""));
  ReportBacktrace();
  // The last lines before a crash are the ones that explain it.
  log::Flush();
  DieOfFatalSignal(number);
}

}  // namespace

void ReportCrashes() {
  ::dl_iterate_phdr(FindBuildId, nullptr);
  void* frame = nullptr;
  ::backtrace(&frame, 1);  // Loads the unwinder, which allocates.
  struct sigaction action{};
  action.sa_handler = OnFatalSignal;
  action.sa_flags = SA_ONSTACK | SA_NODEFER;
  for (const int number : kFatalSignals) {
    struct sigaction present{};
    ::sigaction(number, nullptr, &present);
    if ((present.sa_flags & SA_SIGINFO) == 0) ::sigaction(number, &action, nullptr);
  }
}

}  // namespace culvert::app
