// `culvert reload`, which replaces a running proxy on the same machine.

#include <fcntl.h>
#include <fmt/chrono.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <limits>

#include "app/process/service_manager.h"
#include "base/unique_fd.h"
#include "cli/commands.h"
#include "config/settings.h"

namespace culvert::cli {
namespace {

// A proxy gets this long beyond its drain deadline to close what is left and exit.
constexpr Duration kExitTimeout = std::chrono::seconds(5);

bool BecomesReadable(const UniqueFd& fd, Duration timeout) {
  constexpr std::chrono::milliseconds kLongestPoll(std::numeric_limits<int>::max());
  const auto wait = std::min(ceil<std::chrono::milliseconds>(timeout), kLongestPoll);
  pollfd readable{.fd = fd.get(), .events = POLLIN};
  return ::poll(&readable, 1, static_cast<int>(wait.count())) > 0;
}

// Holds a process by a pidfd, so that no signal can reach a later process with the same number.
class ProcessHandle {
 public:
  [[nodiscard]] static Result<ProcessHandle> Find(pid_t pid) {
    ProcessHandle process(pid, UniqueFd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0))));
    if (process.fd_ && process.Signal(0)) return process;
    const int cause = errno;
    return FailErrno(fmt::format("process {}", pid), cause);
  }

  [[nodiscard]] pid_t pid() const { return pid_; }
  void Release() { fd_.Reset(); }

  // Sends the signal, and returns whether the process has exited in time.
  [[nodiscard]] bool End(int number, Duration timeout) const {
    static_cast<void>(Signal(number));  // The process may have exited already.
    return BecomesReadable(fd_, timeout);
  }

 private:
  ProcessHandle(pid_t pid, UniqueFd fd) : pid_(pid), fd_(std::move(fd)) {}

  [[nodiscard]] bool Signal(int number) const {
    return ::syscall(SYS_pidfd_send_signal, fd_.get(), number, nullptr, 0) == 0;
  }

  pid_t pid_;
  UniqueFd fd_;
};

// The successor writes its pid to `progress` at once, and again when it is ready.
int RunSuccessor(UniqueFd progress) {
  ::setsid();  // This detaches the successor from the command's terminal.
  const auto report = [&progress, pid = ::getpid()] {
    return ::write(progress.get(), &pid, sizeof(pid)) > 0;
  };
  if (!report()) return EXIT_FAILURE;
  return Run(ProxyCommand{[&] {
    // If the command has been interrupted, nothing would ever end either proxy.
    if (progress && !report()) ::kill(::getpid(), SIGTERM);
    progress.Reset();
  }});
}

Result<pid_t> ReadProgress(const UniqueFd& progress, Duration timeout) {
  if (!BecomesReadable(progress, timeout)) {
    return Fail("the new proxy was not ready within {}", std::chrono::duration<double>(timeout));
  }
  pid_t pid = 0;
  if (::read(progress.get(), &pid, sizeof(pid)) > 0) return pid;
  return Fail("the new proxy exited before it was ready");
}

// Returns the successor's pid.
Result<pid_t> Replace(const ProcessHandle& predecessor, const UniqueFd& progress,
                      Duration start_timeout) {
  // The settings are read after the fork: that uses OpenSSL, which the successor must set up first.
  config::Environment env = config::Environment::OfProcess();
  const Duration exit_timeout =
      std::min(config::ReadSettings(env).drain_deadline, Duration::max() - kExitTimeout) +
      kExitTimeout;

  const Result<pid_t> started = ReadProgress(progress, kExitTimeout);
  const Result<ProcessHandle> successor =
      started ? ProcessHandle::Find(*started) : std::unexpected(started.error());
  Result<pid_t> ready = started ? ReadProgress(progress, start_timeout) : started;
  if (ready && !successor) ready = std::unexpected(successor.error());
  const Result<> announced = ready ? app::NotifyServiceManager(fmt::format("MAINPID={}", *ready))
                                   : std::unexpected(ready.error());
  if (!announced) {
    // SIGTERM comes first, so that the successor hands back whatever it has accepted.
    if (successor && !successor->End(SIGTERM, exit_timeout)) {
      static_cast<void>(successor->End(SIGKILL, kExitTimeout));
    }
    return Fail("{}; process {} carries on", announced.error().message, predecessor.pid());
  }
  if (!predecessor.End(SIGTERM, exit_timeout)) {
    return Fail("process {} is ready, but process {} has not exited", *ready, predecessor.pid());
  }
  return ready;
}

// Works like fork(), but the new process is an orphan from the start. The service manager thus
// becomes its parent before it is told of it, and supervises it as one of its own.
Result<bool> ForkOrphan() {
  const pid_t parent = ::fork();
  if (parent < 0) return FailErrno("fork", errno);
  if (parent == 0) {
    if (::fork() != 0) ::_exit(EXIT_SUCCESS);  // A failure shows as the end of the pipe.
    return true;
  }
  ::waitpid(parent, nullptr, 0);
  return false;
}

}  // namespace

int Run(const ReloadCommand& command) {
  Result<ProcessHandle> predecessor = ProcessHandle::Find(command.predecessor);
  if (!predecessor) return PrintError(predecessor.error().message);

  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return PrintError("pipe: " + ErrnoText(errno));
  UniqueFd reading(ends[0]);
  UniqueFd writing(ends[1]);
  const Result<bool> is_successor = ForkOrphan();
  if (!is_successor) return PrintError(is_successor.error().message);
  if (*is_successor) {
    reading.Reset();
    predecessor->Release();
    return RunSuccessor(std::move(writing));
  }
  writing.Reset();

  const Result<pid_t> successor = Replace(*predecessor, reading, command.start_timeout);
  if (!successor) return PrintError(successor.error().message);
  if (command.json) {
    fmt::print("{{\"pid\": {}}}\n", *successor);
  } else {
    fmt::print("process {} has replaced process {}\n", *successor, command.predecessor);
  }
  return EXIT_SUCCESS;
}

}  // namespace culvert::cli
