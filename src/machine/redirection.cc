#include "machine/redirection.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <chrono>
#include <iterator>
#include <thread>
#include <utility>

#include "base/unique_fd.h"
#include "inpod/socket_table.h"
#include "machine/differences.h"
#include "machine/kernel_state.h"
#include "machine/open_connections.h"
#include "machine/options.h"

namespace culvert::machine {
namespace {

// Any user can take the lock, so the wait has an end. Two changes at once only repeat some work.
constexpr int kLockAttempts = 200;
constexpr std::chrono::milliseconds kLockPause(10);

UniqueFd LockNamespace() {
  UniqueFd fd(::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
  for (int i = 0; fd && i < kLockAttempts && ::flock(fd.get(), LOCK_EX | LOCK_NB) != 0; ++i) {
    std::this_thread::sleep_for(kLockPause);
  }
  return fd;
}

template <typename Predicate>
bool AnyListener(Predicate matches) {
  const auto listeners = inpod::ListListeners();
  return listeners && std::ranges::any_of(*listeners, matches);
}

// Only a privileged process can mark a socket.
bool IsListening(const ProxyPart& proxy) {
  const std::vector<std::uint16_t> ports = proxy.Ports();
  return !ports.empty() && AnyListener([&](const inpod::SocketEntry& socket) {
    return socket.mark == proxy.mark && socket.local.port == ports.back();
  });
}

// Tells whether systemd-resolved serves this network namespace.
bool HasResolved() {
  return AnyListener([stub = SocketAddress::Parse("127.0.0.53:53")](const auto& socket) {
    return socket.local == stub;
  });
}

std::vector<std::string> TextsOf(const std::vector<Difference>& all, Difference::Kind kind) {
  std::vector<std::string> texts;
  for (const Difference& difference : all) {
    if (difference.kind == kind) texts.push_back(difference.text);
  }
  return texts;
}

// What counts is the state afterwards: a step may fail because its interface has just gone.
Change Converge(const KernelState& state, const Plan& plan, Mode mode, Change change) {
  std::vector<Difference> differences = Differences(state, plan);
  for (const Difference& difference : differences) {
    std::ranges::copy(difference.steps, std::back_inserter(change.steps));
  }
  if (plan.proxy.answers_dns && !(state.plan && state.plan->proxy.answers_dns) && HasResolved()) {
    // It may have cached that a name of the mesh does not exist, for hours.
    change.steps.push_back({{"resolvectl", "flush-caches"}, /*may_fail=*/true});
  }
  if (mode == Mode::kDryRun) return change;
  change.guarded = TextsOf(differences, Difference::Kind::kUnguarded);
  const Result<> ran = RunSteps(change.steps);
  if (!ran) {
    const Result<KernelState> after = ReadKernelState();
    if (after) differences = Differences(*after, plan);
    if (!TextsOf(differences, Difference::Kind::kLoss).empty()) change.outcome = ran;
  } else {
    std::erase_if(differences, [](const Difference& each) { return !each.steps.empty(); });
  }
  change.warnings = TextsOf(differences, Difference::Kind::kUnguarded);
  for (const std::string& warning : change.warnings) std::erase(change.guarded, warning);
  return change;
}

Change LossesIn(const KernelState& state) {
  if (!state.plan || !state.tables) return {};
  return {.losses = TextsOf(Differences(state, *state.plan), Difference::Kind::kLoss)};
}

}  // namespace

std::optional<std::string> SshWarning(const Exclusions& excluded) {
  for (const std::uint16_t port : SshPorts()) {
    if (std::ranges::count(excluded.inbound_ports, port) == 0 &&
        AnyListener([port](const auto& socket) { return socket.local.port == port; })) {
      return fmt::format(
          "SSH on port {} is not excluded, so it needs the proxy and a policy that allows it",
          port);
    }
  }
  return std::nullopt;
}

Change Install(Plan plan, Mode mode) {
  const UniqueFd lock = LockNamespace();
  Result<KernelState> state = ReadKernelState();
  if (!state) return {.outcome = std::unexpected(state.error())};
  if (state->plan && IsListening(state->plan->proxy)) {
    plan.proxy = state->plan->proxy;
  } else {
    plan.proxy.answers_dns = plan.proxy.dns_port != 0 && IsListening(plan.proxy);
  }
  const bool is_first = !state->plan && state->tables && state->tables->rule_count == 0;
  Change losses = LossesIn(*state);
  state->tables = Tables();  // They may be another release's, for the same plan.
  Change change = Converge(*state, plan, mode, std::move(losses));
  if ((is_first || state->plan) && change.outcome && mode == Mode::kApply) {
    change.cut = CutOpenConnections(plan, state->Addresses(), state->plan);
  }
  if (auto warning = SshWarning(plan.excluded)) change.warnings.push_back(std::move(*warning));
  return change;
}

Change Repair(const std::optional<ProxyPart>& proxy, Mode mode) {
  if (const auto stored = ReadStoredPlan(); stored && !*stored) return {};
  const UniqueFd lock = LockNamespace();
  const Result<KernelState> state = ReadKernelState();
  if (!state) return {.outcome = std::unexpected(state.error())};
  if (!state->plan) return {};
  if (!state->tables) return {.outcome = std::unexpected(state->tables.error())};
  Plan plan = *state->plan;
  FollowSsh(plan, SshPorts());
  if (proxy) {
    plan.proxy = *proxy;
  } else if (plan.proxy.answers_dns) {
    plan.proxy.answers_dns = IsListening(plan.proxy);
  }
  return Converge(*state, plan, mode, LossesIn(*state));
}

Change Remove(Mode mode) {
  const UniqueFd lock = LockNamespace();
  const Result<KernelState> state = ReadKernelState();
  if (!state) return {.outcome = std::unexpected(state.error())};
  Change change{.steps = RemovalSteps(*state)};
  if (mode == Mode::kApply) change.outcome = RunSteps(change.steps);
  return change;
}

Result<Report> Inspect() {
  const Result<KernelState> state = ReadKernelState();
  if (!state) return std::unexpected(state.error());
  Report report{.installed = state->plan.has_value(), .addresses = state->Addresses()};
  std::erase_if(report.addresses, IsLinkLocal);
  if (!state->plan) return report;
  if (!state->tables) return std::unexpected(state->tables.error());
  report.exclusions = state->plan->excluded;
  for (const Difference& difference : Differences(*state, *state->plan)) {
    if (difference.kind != Difference::Kind::kUpkeep) report.faults.push_back(difference.text);
  }
  return report;
}

}  // namespace culvert::machine
