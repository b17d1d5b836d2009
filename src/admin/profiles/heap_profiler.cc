#include "admin/profiles/heap_profiler.h"

#include <sys/mman.h>

#include <cerrno>
#include <charconv>
#include <cmath>
#include <string>

#include "base/bytes.h"
#include "base/jemalloc.h"
#include "base/read_file.h"
#include "base/text.h"
#include "base/unique_fd.h"

namespace culvert::admin {
namespace {

constexpr std::size_t kMaxHeapDumpBytes = 64 * kMiB;

// Returns zero if `text` does not start with a number.
std::uint64_t LeadingNumber(std::string_view text, int base = 10) {
  text = Trim(text);
  std::uint64_t number = 0;
  std::from_chars(text.begin(), text.end(), number, base);
  return number;
}

// Parses a list of return addresses, such as "0x1a2b 0x3c4d".
Stack ParseHeapStack(std::string_view text) {
  Stack stack;
  for (TakeUntil(text, 'x'); !text.empty();) {
    stack.push_back(LeadingNumber(TakeUntil(text, 'x'), 16) - 1);
  }
  return stack;
}

// Parses "3: 4096 [0: 0]". An allocation is sampled with a chance that grows with its size.
Profile::Tally ParseHeapTally(std::string_view text, std::int64_t period) {
  const auto objects = static_cast<double>(LeadingNumber(TakeUntil(text, ':')));
  const auto bytes = static_cast<double>(LeadingNumber(text));
  if (objects == 0 || bytes == 0) return {};
  const double chance = -std::expm1(-bytes / objects / static_cast<double>(period));
  return {std::llround(objects / chance), std::llround(bytes / chance)};
}

}  // namespace

Result<bool> SetHeapProfiling(std::optional<bool> active) {
  if (!jemalloc::GetFlag("opt.prof").value_or(false)) {
    return Fail("heap profiling is not supported: it needs jemalloc with prof:true");
  }
  const Result<> set = active ? jemalloc::SetFlag("prof.active", *active) : Result<>();
  return set ? jemalloc::GetFlag("prof.active") : std::unexpected(set.error());
}

Result<Profile> TakeHeapProfile() {
  const Result<bool> active = SetHeapProfiling(std::nullopt);
  if (!active) return std::unexpected(active.error());
  if (!*active) return Fail("heap profiling is off: see /debug/pprof/heap/profiling?activate=true");
  // jemalloc writes only to a path, and the root file system may be read-only.
  const UniqueFd file(::memfd_create("heap-profile", MFD_CLOEXEC));
  if (!file) return FailErrno("memfd_create", errno);
  const std::string path = fmt::format("/proc/self/fd/{}", file.get());
  if (const Result<> dumped = jemalloc::SetText("prof.dump", path.c_str()); !dumped) {
    return std::unexpected(dumped.error());
  }
  const Result<std::string> dump = ReadFile(path, kMaxHeapDumpBytes);
  return dump ? ParseHeapDump(*dump) : std::unexpected(dump.error());
}

Result<Profile> ParseHeapDump(std::string_view dump) {
  constexpr std::string_view kAllThreads = "t*:";
  std::string_view heading = TakeUntil(dump, '\n');
  const bool known = TakeUntil(heading, '/') == "heap_v2";
  Profile profile{.count = {"inuse_objects", "count"},
                  .amount = {"inuse_space", "bytes"},
                  .period = static_cast<std::int64_t>(LeadingNumber(heading))};
  if (!known || profile.period <= 0) return Fail("jemalloc's dump is in an unknown format");
  Stack stack;
  while (!dump.empty()) {
    const std::string_view line = Trim(TakeUntil(dump, '\n'));
    if (line.starts_with('@')) {
      stack = ParseHeapStack(line);
    } else if (line.starts_with(kAllThreads) && !stack.empty()) {
      profile.stacks[stack] = ParseHeapTally(line.substr(kAllThreads.size()), profile.period);
    }
  }
  return profile;
}

}  // namespace culvert::admin
