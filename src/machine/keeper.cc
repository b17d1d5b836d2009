#include "machine/keeper.h"

#include <fmt/ranges.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <initializer_list>
#include <utility>

#include "base/log.h"
#include "machine/redirection.h"

namespace culvert::machine {
namespace {

// Routes are not watched, since a router may change thousands a second. This period finds those,
// and a new port of sshd's.
constexpr int kCheckPeriodMs = 5000;
// Checks are this far apart at least, however busy the machine's interfaces and rules are.
constexpr int kPauseMs = 50;
constexpr int kPauseAfterFailureMs = 1000;

// Without the socket, as without CAP_NET_ADMIN, only the periodic check is left.
UniqueFd Subscribe(int protocol, std::initializer_list<unsigned> groups) {
  UniqueFd fd(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol));
  sockaddr_nl address{.nl_family = AF_NETLINK};
  for (const unsigned group : groups) address.nl_groups |= 1U << (group - 1);
  if (::bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) < 0) return {};
  return fd;
}

// What has changed does not matter, and nor do the events that overflowed.
void DiscardEvents(const UniqueFd& fd) {
  constexpr int kMostEvents = 10'000;
  for (int i = 0; i < kMostEvents; ++i) {
    if (::recv(fd.get(), nullptr, 0, 0) < 0 && errno != ENOBUFS) return;
  }
}

}  // namespace

Keeper::Keeper(UniqueFd wake, std::optional<ProxyPart> proxy)
    : wake_(std::move(wake)), proxy_(std::move(proxy)) {
  events_.push_back(Subscribe(NETLINK_NETFILTER, {NFNLGRP_NFTABLES}));
  events_.push_back(
      Subscribe(NETLINK_ROUTE, {RTNLGRP_LINK, RTNLGRP_TC, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV6_IFADDR,
                                RTNLGRP_IPV4_RULE, RTNLGRP_IPV6_RULE}));
  Check();
  thread_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });
}

Result<std::unique_ptr<Keeper>> Keeper::Start(std::optional<ProxyPart> proxy) {
  UniqueFd wake(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake) return FailErrno("eventfd", errno);
  return std::unique_ptr<Keeper>(new Keeper(std::move(wake), std::move(proxy)));
}

Keeper::~Keeper() {
  thread_.request_stop();
  Wake();
  thread_.join();
  proxy_.reset();
  Check();
}

void Keeper::Describe(std::optional<ProxyPart> proxy) {
  const std::scoped_lock lock(mutex_);
  if (proxy == proxy_) return;
  proxy_ = std::move(proxy);
  described_ = false;
  Wake();
}

bool Keeper::up_to_date() const {
  const std::scoped_lock lock(mutex_);
  return described_ || !report_.installed;
}

Report Keeper::report() const {
  const std::scoped_lock lock(mutex_);
  return report_;
}

void Keeper::Wake() const { ::eventfd_write(wake_.get(), 1); }

void Keeper::Watch(const std::stop_token& stop) {
  ::pthread_setname_np(::pthread_self(), "redirection");
  std::vector<pollfd> sources = {{.fd = wake_.get(), .events = POLLIN}};
  for (const UniqueFd& fd : events_) sources.push_back({.fd = fd.get(), .events = POLLIN});
  bool well = true;
  while (true) {
    ::poll(sources.data(), sources.size(), well ? kCheckPeriodMs : 0);
    eventfd_t count = 0;
    ::eventfd_read(wake_.get(), &count);
    if (stop.stop_requested()) return;
    std::ranges::for_each(events_, DiscardEvents);
    well = Check();
    ::poll(sources.data(), 1, well ? kPauseMs : kPauseAfterFailureMs);
  }
}

bool Keeper::Check() {
  std::unique_lock lock(mutex_);
  const std::optional<ProxyPart> proxy = proxy_;
  Report report = report_;
  lock.unlock();

  const WallTime began = std::chrono::system_clock::now();
  const Change change = Repair(proxy, Mode::kApply);
  const std::string losses = fmt::to_string(fmt::join(change.losses, "; "));
  if (!change.outcome && !report.gone_since) {
    report.gone_since = began;
    log::Error(log::kApp, "cannot restore this machine's redirection{}{}: {}",
               losses.empty() ? "" : ", where ", losses, change.outcome.error().message);
  } else if (change.outcome && (report.gone_since || !losses.empty())) {
    report.gone_since.reset();
    report.last_restored = std::chrono::system_clock::now();
    ++report.restorations;
    log::Warn(log::kApp, "restored this machine's redirection{}{}", losses.empty() ? "" : ": ",
              losses);
  }
  for (const std::string& fault : change.guarded) log::Info(log::kApp, "mended: {}", fault);
  for (const std::string& warning : change.warnings) {
    if (std::ranges::count(warned_, warning) == 0) log::Warn(log::kApp, "{}", warning);
  }
  warned_ = change.warnings;
  if (Result<Report> now = Inspect()) {
    if (report.installed && !now->installed) {
      log::Warn(log::kApp,
                "this machine's redirection was removed: its traffic bypasses the proxy");
    }
    report.installed = now->installed;
    report.exclusions = std::move(now->exclusions);
    report.addresses = std::move(now->addresses);
    report.faults = std::move(now->faults);
  }

  lock.lock();
  report_ = std::move(report);
  described_ = described_ || (change.outcome && proxy == proxy_);
  return change.outcome.has_value();
}

}  // namespace culvert::machine
