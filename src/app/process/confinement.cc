#include "app/process/confinement.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <bitset>
#include <cerrno>
#include <cstdint>

#include "base/pinned.h"

// jemalloc's. Weak, so that it is null in a program with another allocator.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::weak]] int mallctl(const char* name, void* old_value, std::size_t* old_size,
                                     void* new_value, std::size_t new_size);

// NOLINTBEGIN(*-vararg): prctl() and syscall().
namespace culvert::app {
namespace {

using Capabilities = std::bitset<64>;

bool IsPrivileged(std::uint16_t port) {
  constexpr std::uint16_t kFirstUnprivilegedPort = 1024;
  return port != 0 && port < kFirstUnprivilegedPort;
}

Capabilities NeededCapabilities(const Settings& settings) {
  const auto& dns = settings.pods.listeners.dns;
  Capabilities needed;
  needed[CAP_NET_ADMIN] = true;  // Marks, the client's address, and connection tracking.
  needed[CAP_NET_RAW] = true;    // Enough for the first two, where NET_ADMIN is not granted.
  needed[CAP_SYS_ADMIN] = !settings.pods.dedicated;  // Entering pods' namespaces.
  // Without it, rings share RLIMIT_MEMLOCK with every other process of the user.
  needed[CAP_IPC_LOCK] = settings.proxy.engine != io::EngineKind::kEpoll;
  needed[CAP_NET_BIND_SERVICE] = IsPrivileged(settings.admin_port) ||
                                 IsPrivileged(settings.stats_port) ||
                                 (dns && IsPrivileged(dns->port));
  return needed;
}

// Of the calling thread, and so of those that it starts.
Result<> KeepOnly(const Capabilities& needed) {
  // This takes CAP_SETPCAP. Without it, no_new_privs alone keeps the bounding set out of reach.
  for (std::size_t number = 0; number < needed.size(); ++number) {
    if (!needed[number]) ::prctl(PR_CAPBSET_DROP, number, 0UL, 0UL, 0UL);
  }
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> words{};
  if (::syscall(SYS_capget, &header, words.data()) != 0) return FailErrno("capget", errno);
  std::uint64_t rest = needed.to_ullong();
  bool has_more = false;
  for (auto& word : words) {
    const auto kept = static_cast<std::uint32_t>(rest);
    has_more = has_more || ((word.permitted | word.inheritable) & ~kept) != 0;
    word = {word.effective & kept, word.permitted & kept, word.inheritable & kept};
    rest >>= 32U;
  }
  if (has_more && ::syscall(SYS_capset, &header, words.data()) != 0) {
    return FailErrno("capset", errno);
  }
  return {};
}

// jemalloc starts its thread before main(). It is stopped for as long as this object lives, and
// its successor inherits what is left.
class AllocatorThreadPause : Pinned {
 public:
  AllocatorThreadPause() { SetRunning(false); }
  // By the option, not by what was running: the fork() in `culvert reload` loses the thread.
  ~AllocatorThreadPause() {
    bool wanted = false;
    std::size_t size = sizeof(wanted);
    if (mallctl != nullptr) mallctl("opt.background_thread", &wanted, &size, nullptr, 0);
    SetRunning(wanted);
  }

 private:
  static void SetRunning(bool on) {
    if (mallctl != nullptr) mallctl("background_thread", nullptr, nullptr, &on, sizeof(on));
  }
};

}  // namespace

Result<> Confine(const Settings& settings) {
  const AllocatorThreadPause pause;
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) != 0) {
    return FailErrno("cannot renounce new privileges", errno);
  }
  if (const Result<> kept = KeepOnly(NeededCapabilities(settings)); !kept) {
    return FailWith("cannot drop capabilities", kept.error());
  }
  // RLIMIT_CORE would not do: a core_pattern that pipes to a program ignores it.
  if (::prctl(PR_SET_DUMPABLE, 0UL, 0UL, 0UL, 0UL) != 0) {
    return FailErrno("cannot turn core dumps off", errno);
  }
  return {};
}

}  // namespace culvert::app
// NOLINTEND(*-vararg)
