#include "app/process/confinement.h"

#include <sys/capability.h>
#include <sys/prctl.h>

#include <bitset>
#include <cerrno>
#include <cstdint>
#include <memory>

#include "base/jemalloc.h"
#include "base/pinned.h"
#include "machine/kernel_state.h"

// NOLINTBEGIN(*-vararg): prctl() is variadic.
namespace culvert::app {
namespace {

using Capabilities = std::bitset<64>;

bool IsPrivileged(std::uint16_t port) {
  constexpr std::uint16_t kFirstUnprivilegedPort = 1024;
  return port != 0 && port < kFirstUnprivilegedPort;
}

Capabilities NeededCapabilities(const config::Settings& settings) {
  const auto& dns = settings.pods.listeners.dns;
  Capabilities needed;
  needed[CAP_NET_ADMIN] = true;  // It allows marks, the client's address and conntrack.
  needed[CAP_NET_RAW] = true;    // It allows the first two if NET_ADMIN is not granted.
  needed[CAP_SYS_ADMIN] = !settings.pods.dedicated;  // It allows entering pods' namespaces.
  // It allows dialling as the application's user, whom a machine's firewall may go by.
  needed[CAP_SETUID] = settings.pods.dedicated && machine::ReadStoredPlan().value_or(std::nullopt);
  // Without CAP_IPC_LOCK, io_uring shares RLIMIT_MEMLOCK with every other process of the user.
  needed[CAP_IPC_LOCK] = settings.proxy.engine != io::EngineKind::kEpoll;
  needed[CAP_NET_BIND_SERVICE] = IsPrivileged(settings.admin_port) ||
                                 IsPrivileged(settings.stats_port) ||
                                 (dns && IsPrivileged(dns->port));
  return needed;
}

// Capabilities belong to a thread, and the threads that it starts inherit them.
Result<> KeepOnly(const Capabilities& needed) {
  using Sets = std::unique_ptr<std::remove_pointer_t<cap_t>, int (*)(void*)>;
  const Sets held(::cap_get_proc(), ::cap_free);
  const Sets kept(::cap_dup(held.get()), ::cap_free);
  if (!kept) return FailErrno("cap_get_proc", errno);
  for (cap_value_t capability = 0; capability < ::cap_max_bits(); ++capability) {
    if (needed[static_cast<std::size_t>(capability)]) continue;
    // This fails without CAP_SETPCAP, and then no_new_privs keeps the bounding set out of reach.
    ::cap_drop_bound(capability);
    for (const cap_flag_t set : {CAP_EFFECTIVE, CAP_PERMITTED, CAP_INHERITABLE}) {
      ::cap_set_flag(kept.get(), set, 1, &capability, CAP_CLEAR);
    }
  }
  // A seccomp profile may forbid the call to a process that has nothing to drop.
  if (::cap_compare(held.get(), kept.get()) != 0 && ::cap_set_proc(kept.get()) != 0) {
    return FailErrno("capset", errno);
  }
  return {};
}

// jemalloc starts its background thread before main(), with every capability. This object stops
// the thread, and starts a new one that inherits only the capabilities that are left.
class AllocatorThreadPause : Pinned {
 public:
  AllocatorThreadPause() { SetRunning(false); }
  // The option decides, not what was running: the fork() in `culvert reload` loses the thread.
  ~AllocatorThreadPause() {
    SetRunning(jemalloc::GetFlag("opt.background_thread").value_or(false));
  }

 private:
  static void SetRunning(bool on) { static_cast<void>(jemalloc::SetFlag("background_thread", on)); }
};

}  // namespace

Result<> Confine(const config::Settings& settings) {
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
