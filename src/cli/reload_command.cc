// `culvert reload`, which replaces a running proxy on the same machine.

#include <fcntl.h>
#include <fmt/chrono.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <limits>

#include "base/unique_fd.h"
#include "base/unix_socket.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "config/settings.h"
#include "config/values.h"

namespace culvert::app {
namespace {

// Within the 90 s that systemd gives a reload.
constexpr Duration kDefaultStartPatience = std::chrono::seconds(60);
// Beyond a proxy's drain deadline, for it to close what is left and exit.
constexpr Duration kExitPatience = std::chrono::seconds(5);

bool BecomesReadable(const UniqueFd& fd, Duration patience) {
  constexpr std::chrono::milliseconds kLongestPoll(std::numeric_limits<int>::max());
  const auto timeout = std::min(ceil<std::chrono::milliseconds>(patience), kLongestPoll);
  pollfd readable{.fd = fd.get(), .events = POLLIN};
  return ::poll(&readable, 1, static_cast<int>(timeout.count())) > 0;
}

// Held by a descriptor, so that no signal can reach a later process with the same number.
class HeldProcess {
 public:
  [[nodiscard]] static Result<HeldProcess> Find(pid_t pid) {
    HeldProcess process(pid, UniqueFd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0))));
    if (process.fd_ && process.Signal(0)) return process;
    const int cause = errno;
    return FailErrno(fmt::format("process {}", pid), cause);
  }

  [[nodiscard]] pid_t pid() const { return pid_; }
  void LetGo() { fd_.Reset(); }

  // Returns whether it has exited in time.
  [[nodiscard]] bool End(int number, Duration patience) const {
    static_cast<void>(Signal(number));  // It may have gone by itself.
    return BecomesReadable(fd_, patience);
  }

 private:
  HeldProcess(pid_t pid, UniqueFd fd) : pid_(pid), fd_(std::move(fd)) {}

  [[nodiscard]] bool Signal(int number) const {
    return ::syscall(SYS_pidfd_send_signal, fd_.get(), number, nullptr, 0) == 0;
  }

  pid_t pid_;
  UniqueFd fd_;
};

// The successor's side of the pipe: its pid at once, and again when it is ready.
int RunSuccessor(UniqueFd progress) {
  ::setsid();  // Out of reach of the terminal that the command was typed in.
  const auto report = [&progress, pid = ::getpid()] {
    return ::write(progress.get(), &pid, sizeof(pid)) > 0;
  };
  if (!report()) return EXIT_FAILURE;
  return RunProxy([&] {
    // If the command has been interrupted, nothing would ever end either proxy.
    if (progress && !report()) ::kill(::getpid(), SIGTERM);
    progress.Reset();
  });
}

Result<pid_t> ReadProgress(const UniqueFd& progress, Duration patience) {
  if (!BecomesReadable(progress, patience)) {
    return Fail("the new proxy was not ready within {}", std::chrono::duration<double>(patience));
  }
  pid_t pid = 0;
  if (::read(progress.get(), &pid, sizeof(pid)) > 0) return pid;
  return Fail("the new proxy exited before it was ready");
}

// sd_notify(3): one datagram, to a path or, after "@", to an abstract name.
Result<> AnnounceMainProcess(std::optional<std::string_view> name, pid_t pid) {
  if (!name) return {};
  std::string path(*name);
  if (path.starts_with('@')) path[0] = '\0';
  const std::optional<UnixAddress> address = UnixAddress::FromPath(path);
  if (!address) return Fail("NOTIFY_SOCKET is too long");
  const std::string message = fmt::format("MAINPID={}", pid);
  const UniqueFd fd(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (fd &&
      ::sendto(fd.get(), message.data(), message.size(), 0, address->get(), address->length) >= 0) {
    return {};
  }
  const int cause = errno;
  return FailErrno(fmt::format("NOTIFY_SOCKET={}", *name), cause);
}

// Returns the successor's pid.
Result<pid_t> Replace(const HeldProcess& old, const UniqueFd& progress, Duration start_patience) {
  // Only now: reading the settings uses OpenSSL, which the successor must be the first to set up.
  Environment env = Environment::OfProcess();
  const Duration exit_patience =
      std::min(ReadSettings(env).drain_deadline, Duration::max() - kExitPatience) + kExitPatience;

  const Result<pid_t> started = ReadProgress(progress, kExitPatience);
  const Result<HeldProcess> successor =
      started ? HeldProcess::Find(*started) : std::unexpected(started.error());
  Result<pid_t> ready = started ? ReadProgress(progress, start_patience) : started;
  if (ready && !successor) ready = std::unexpected(successor.error());
  const Result<> announced = ready ? AnnounceMainProcess(env.NonEmpty("NOTIFY_SOCKET"), *ready)
                                   : std::unexpected(ready.error());
  if (!announced) {
    // SIGTERM first, so that it hands back whatever it has accepted.
    if (successor && !successor->End(SIGTERM, exit_patience)) {
      static_cast<void>(successor->End(SIGKILL, kExitPatience));
    }
    return Fail("{}; process {} carries on", announced.error().message, old.pid());
  }
  if (!old.End(SIGTERM, exit_patience)) {
    return Fail("process {} is ready, but process {} has not exited", *ready, old.pid());
  }
  return ready;
}

// Like fork(), but the new process is an orphan from the start. The service manager thus becomes
// its parent before it is told of it, and supervises it as one of its own.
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

int ReloadCommand(Arguments arguments) {
  const Result<Invocation> invocation = ParseArguments(arguments, {.min_words = 1, .max_words = 2});
  if (!invocation) return PrintError(invocation.error().message);
  const std::vector<std::string_view>& words = invocation->words;
  const Result<std::uint64_t> pid = ParseNumber(words[0], 1, std::numeric_limits<pid_t>::max());
  if (!pid) return PrintError(fmt::format("PID \"{}\": {}", words[0], pid.error().message));
  const Result<Duration> patience =
      words.size() > 1 ? ParseDuration(words[1]) : kDefaultStartPatience;
  if (!patience) {
    return PrintError(fmt::format("TIMEOUT \"{}\": {}", words[1], patience.error().message));
  }
  Result<HeldProcess> old = HeldProcess::Find(static_cast<pid_t>(*pid));
  if (!old) return PrintError(old.error().message);

  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return PrintError("pipe: " + ErrnoText(errno));
  UniqueFd reading(ends[0]);
  UniqueFd writing(ends[1]);
  const Result<bool> is_successor = ForkOrphan();
  if (!is_successor) return PrintError(is_successor.error().message);
  if (*is_successor) {
    reading.Reset();
    old->LetGo();
    return RunSuccessor(std::move(writing));
  }
  writing.Reset();

  const Result<pid_t> successor = Replace(*old, reading, *patience);
  if (!successor) return PrintError(successor.error().message);
  if (invocation->json) {
    fmt::print("{{\"pid\": {}}}\n", *successor);
  } else {
    fmt::print("process {} has replaced process {}\n", *successor, *pid);
  }
  return EXIT_SUCCESS;
}

}  // namespace culvert::app
