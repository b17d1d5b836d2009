#include "handover/successor.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <limits>
#include <map>
#include <utility>

#include "base/log.h"
#include "handover/conversation.h"

namespace culvert::handover {
namespace {

using Ticket = proxy::Importer::Ticket;

Ticket FirstOfTickets(std::size_t count) {
  static std::atomic<Ticket> next = 0;
  return next.fetch_add(count);
}

// Each time that the kernel enlarges a threaded process's table of descriptors, it waits some
// milliseconds for every processor. Better now than with connections frozen.
void EnlargeDescriptorTable(int any_fd, std::size_t connections) {
  constexpr std::size_t kSpare = 1024;
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) < 0) return;
  const std::size_t most = std::min<std::size_t>(limit.rlim_cur, std::numeric_limits<int>::max());
  const std::size_t wanted = std::min((2 * std::min(connections, most)) + kSpare, most - 1);
  const UniqueFd high(::fcntl(any_fd, F_DUPFD_CLOEXEC, static_cast<int>(wanted)));
}

class Successor : Pinned {
 public:
  Successor(const Context& context, const Link& link, std::stop_token stop)
      : context_(context), link_(link), stop_(std::move(stop)) {}

  Result<> Run() {
    Result<> step = TakePods();
    if (!step) return step;
    while (step && !done_) step = TakeNext();
    if (!step) {
      const bool died = step.error().code == ECONNRESET || step.error().code == EPIPE;
      if (died && !stop_.stop_requested()) Count({.lost = left_});
    }
    log::Info(log::kApp, "took over {} connections; declined: {}; lost: {}", tally_.moved,
              tally_.declined, tally_.lost);
    return step;
  }

 private:
  // For each worker, the indexes of its parcels in the offer.
  using Shares = std::map<std::size_t, std::vector<std::size_t>>;

  Result<> TakePods() {
    Result<Pods> pods = Expect<Pods>(link_, std::nullopt);
    if (!pods) return std::unexpected(pods.error());
    left_ = pods->connections;
    EnlargeDescriptorTable(link_.fd(), left_);
    Result<PodsTaken> taken =
        OnControlThread(context_, stop_, [&host = context_.host, all = std::move(*pods)]() mutable {
          return host.Take(std::move(all));
        });
    if (!taken) return std::unexpected(taken.error());
    return Say(link_, std::move(*taken));
  }

  Result<> TakeNext() {
    Result<Message> message = Hear(link_, std::nullopt);
    if (!message) return std::unexpected(message.error());
    if (auto* offer = std::get_if<Offer>(&*message)) return TakeBatch(std::move(offer->parcels));
    const auto* done = std::get_if<Done>(&*message);
    if (done == nullptr) return Fail("the other process spoke out of turn");
    done_ = true;
    Count({.declined = done->declined});
    return {};
  }

  Result<> TakeBatch(std::vector<proxy::ConnectionGroup> parcels) {
    const Ticket first = FirstOfTickets(parcels.size());
    const Shares shares = Share(parcels);
    std::vector<std::size_t> sizes;
    sizes.reserve(parcels.size());
    for (const proxy::ConnectionGroup& parcel : parcels) sizes.push_back(parcel.connections.size());
    Verdict verdict{std::vector<std::string>(parcels.size())};
    OnEachShare(shares, [&](proxy::Worker& worker, std::size_t i) {
      const Result<> prepared = worker.Prepare(first + i, std::move(parcels[i]));
      if (!prepared) verdict.objections[i] = prepared.error().message;
    });

    // With no time limit: once the release is on its way, nobody else will take them.
    const Result<> said = Say(link_, std::move(verdict));
    Result<Release> release =
        said ? Expect<Release>(link_, std::nullopt) : std::unexpected(said.error());
    if (release && release->released.size() != parcels.size()) {
      release = Fail("the release does not match the offer");
    }
    const Instant released_at = std::chrono::steady_clock::now();
    const auto pause = [&] {
      return release->paused + (std::chrono::steady_clock::now() - released_at);
    };
    std::size_t given = 0;
    std::size_t taken = 0;
    OnEachShare(shares, [&](proxy::Worker& worker, std::size_t i) {
      const bool ours = release && release->released[i];
      if (ours) given += sizes[i];
      taken += worker.importer().Conclude(first + i, ours, ours ? pause() : Duration());
    });
    if (!release) return std::unexpected(release.error());

    left_ = release->connections;
    Count({.moved = taken, .lost = given - taken});
    context_.statistics.NotePause(pause(), taken);
    return Say(link_, Adopted{});
  }

  // Each parcel goes to the worker that will then hold the least.
  [[nodiscard]] Shares Share(const std::vector<proxy::ConnectionGroup>& parcels) const {
    std::vector<std::size_t> loads = context_.workers.Loads();
    Shares shares;
    for (std::size_t i = 0; i < parcels.size(); ++i) {
      const auto least = std::ranges::min_element(loads);
      *least += parcels[i].connections.size() + parcels[i].tunnels.size();
      shares[static_cast<std::size_t>(least - loads.begin())].push_back(i);
    }
    return shares;
  }

  // One worker after another.
  template <typename Visit>
  void OnEachShare(const Shares& shares, const Visit& visit) const {
    for (const auto& share : shares) {
      OnWorker(context_, share.first, [&](proxy::Worker& worker) {
        for (const std::size_t i : share.second) visit(worker, i);
      });
    }
  }

  void Count(const Tally& change) {
    context_.statistics.Count(Statistics::Way::kIn, change);
    tally_ += change;
  }

  const Context& context_;
  const Link& link_;
  std::stop_token stop_;
  Tally tally_;
  std::size_t left_ = 0;  // With the other process.
  bool done_ = false;
};

}  // namespace

Result<> TakeOver(const Context& context, const Link& link, const std::stop_token& stop) {
  return Successor(context, link, stop).Run();
}

}  // namespace culvert::handover
