#include "telemetry/process_metrics.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <ctime>
#include <memory>
#include <optional>

#include "base/log.h"
#include "base/text.h"
#include "base/unique_fd.h"

namespace culvert::telemetry {
namespace {

// These are fields of /proc/self/stat, numbered as in proc(5).
enum class StatField : std::uint8_t { kThreads = 20, kVirtualBytes = 23, kResidentPages = 24 };

std::optional<double> ReadStat(int fd, StatField field) {
  constexpr int kFirstFieldAfterName = 3;
  std::array<char, 1024> buffer{};
  const ssize_t size = ::pread(fd, buffer.data(), buffer.size(), 0);
  if (size <= 0) return std::nullopt;
  std::string_view rest(buffer.data(), static_cast<std::size_t>(size));
  rest = Trim(rest.substr(rest.rfind(')') + 1));  // The name may hold anything.
  for (int i = kFirstFieldAfterName; i < static_cast<int>(field); ++i) TakeUntil(rest, ' ');
  std::uint64_t value = 0;
  if (std::from_chars(rest.begin(), rest.end(), value).ec != std::errc()) return std::nullopt;
  return static_cast<double>(value);
}

double DescriptorLimit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<double>(limit.rlim_cur);
}

double CountDescriptors(DIR& directory) {
  // Since Linux 6.2 the directory's size is the count, which spares a walk of every socket.
  struct stat status{};
  if (::fstat(::dirfd(&directory), &status) == 0 && status.st_size > 0) {
    return static_cast<double>(status.st_size);
  }
  ::rewinddir(&directory);
  double count = 0;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream.
  while (const dirent* entry = ::readdir(&directory)) count += entry->d_name[0] == '.' ? 0 : 1;
  return count;
}

double CpuSeconds() {
  timespec used{};
  static_cast<void>(::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used));
  return static_cast<double>(used.tv_sec) + (static_cast<double>(used.tv_nsec) / 1e9);
}

}  // namespace

// Files are opened once, so that a process that has run out of descriptors can still say so.
void AddProcessMetrics(Registry& registry) {
  constexpr MetricType kGauge = MetricType::Gauge;
  const auto stat = std::make_shared<UniqueFd>(::open("/proc/self/stat", O_RDONLY | O_CLOEXEC));
  const auto add_stat = [&](const char* name, const char* help, StatField field, double unit) {
    registry.AddCollector<prometheus::Gauge>(name, help, [stat, field, unit](Gauges& family) {
      if (const auto value = ReadStat(stat->get(), field)) family.Add({}).Set(*value * unit);
    });
  };
  add_stat("process_resident_memory_bytes", "Resident memory.", StatField::kResidentPages,
           static_cast<double>(::sysconf(_SC_PAGESIZE)));
  add_stat("process_virtual_memory_bytes", "Address space in use.", StatField::kVirtualBytes, 1);
  add_stat("process_threads", "Threads.", StatField::kThreads, 1);
  registry.AddValue({"process_cpu_seconds_total", "User and system CPU time."}, CpuSeconds);

  const std::chrono::duration<double> start = std::chrono::system_clock::now().time_since_epoch();
  registry.AddValue({"process_start_time_seconds", "When the process started.", kGauge},
                    [start] { return start.count(); });
  if (DIR* opened = ::opendir("/proc/self/fd")) {
    registry.AddValue({"process_open_fds", "Open file descriptors.", kGauge},
                      [directory = std::shared_ptr<DIR>(opened, ::closedir)] {
                        return CountDescriptors(*directory);
                      });
  }
  registry.AddValue({"process_max_fds", "The limit on open file descriptors.", kGauge},
                    DescriptorLimit);
  registry.AddValue(
      {"culvert_log_lines_dropped_total", "Log lines that standard output did not take in time."},
      [] { return static_cast<double>(log::DroppedLines()); });
}

}  // namespace culvert::telemetry
