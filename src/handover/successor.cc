#include "handover/successor.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <map>
#include <utility>

#include "base/log.h"
#include "handover/protocol.h"
#include "proxy/worker/worker.h"

namespace culvert::handover {
namespace {

using Ticket = proxy::Importer::Ticket;

Ticket ReserveTickets(std::size_t count) {
  static std::atomic<Ticket> next = 0;
  return next.fetch_add(count);
}

class Successor : Pinned {
 public:
  Successor(const Context& context, const Transport& transport, std::stop_token stop)
      : context_(context), transport_(transport), stop_(std::move(stop)) {}

  Result<> Run() {
    Result<> step = ReceivePods();
    if (!step) return step;
    while (step && !done_) step = ReceiveNext();
    if (!step) {
      const bool died = step.error().code == ECONNRESET || step.error().code == EPIPE;
      if (died && !stop_.stop_requested()) Count({.lost = remaining_});
    }
    log::Info(log::kApp, "took over {} connections; declined: {}; lost: {}", counts_.moved,
              counts_.declined, counts_.lost);
    return step;
  }

 private:
  // This maps each worker to the indexes of its groups in the offer.
  using Assignments = std::map<std::size_t, std::vector<std::size_t>>;

  Result<> ReceivePods() {
    Result<Pods> pods = Expect<Pods>(transport_, std::nullopt);
    if (!pods) return std::unexpected(pods.error());
    remaining_ = pods->connections;
    transport_.ReserveDescriptors(remaining_);
    Result<PodsTaken> taken =
        OnControlThread(context_, stop_, [&host = context_.host, all = std::move(*pods)]() mutable {
          return host.Take(std::move(all));
        });
    if (!taken) return std::unexpected(taken.error());
    return Send(transport_, std::move(*taken));
  }

  Result<> ReceiveNext() {
    Result<Message> message = Receive(transport_, std::nullopt);
    if (!message) return std::unexpected(message.error());
    if (auto* offer = std::get_if<Offer>(&*message)) return ReceiveBatch(std::move(offer->groups));
    const auto* done = std::get_if<Done>(&*message);
    if (done == nullptr) return Fail("the other process spoke out of turn");
    done_ = true;
    Count({.declined = done->declined});
    return {};
  }

  Result<> ReceiveBatch(std::vector<proxy::ConnectionGroup> groups) {
    const Ticket first = ReserveTickets(groups.size());
    const Assignments assignments = Assign(groups);
    std::vector<std::size_t> sizes;
    sizes.reserve(groups.size());
    for (const proxy::ConnectionGroup& group : groups) sizes.push_back(group.connections.size());
    Verdict verdict{std::vector<std::string>(groups.size())};
    OnEachAssigned(assignments, [&](proxy::Worker& worker, std::size_t i) {
      const Result<> prepared = worker.Prepare(first + i, std::move(groups[i]));
      if (!prepared) verdict.objections[i] = prepared.error().message;
    });

    // This wait has no timeout: once the release is sent, nobody else will take the connections.
    const Result<> sent = Send(transport_, std::move(verdict));
    Result<Release> release =
        sent ? Expect<Release>(transport_, std::nullopt) : std::unexpected(sent.error());
    if (release && release->released.size() != groups.size()) {
      release = Fail("the release does not match the offer");
    }
    const Instant released_at = context_.runtime->Now();
    const auto pause = [&] { return release->paused + (context_.runtime->Now() - released_at); };
    std::size_t released = 0;
    std::size_t taken = 0;
    OnEachAssigned(assignments, [&](proxy::Worker& worker, std::size_t i) {
      const bool ours = release && release->released[i];
      if (ours) released += sizes[i];
      taken += worker.importer().Conclude(first + i, ours, ours ? pause() : Duration());
    });
    if (!release) return std::unexpected(release.error());

    remaining_ = release->connections;
    Count({.moved = taken, .lost = released - taken});
    context_.statistics.NotePause(pause(), taken);
    return Send(transport_, Adopted{});
  }

  // Each group goes to the worker that will then hold the least.
  [[nodiscard]] Assignments Assign(const std::vector<proxy::ConnectionGroup>& groups) const {
    std::vector<std::size_t> loads = context_.runtime->WorkerLoads();
    Assignments assignments;
    for (std::size_t i = 0; i < groups.size(); ++i) {
      const auto least = std::ranges::min_element(loads);
      *least += groups[i].connections.size() + groups[i].tunnels.size();
      assignments[static_cast<std::size_t>(least - loads.begin())].push_back(i);
    }
    return assignments;
  }

  // Runs `task` for each group on its worker, one worker after another.
  template <typename Task>
  void OnEachAssigned(const Assignments& assignments, const Task& task) const {
    for (const auto& assignment : assignments) {
      context_.runtime->RunOnWorker(assignment.first, [&](proxy::Worker& worker) {
        for (const std::size_t i : assignment.second) task(worker, i);
      });
    }
  }

  void Count(const Counts& change) {
    context_.statistics.Count(Statistics::Direction::kIn, change);
    counts_ += change;
  }

  const Context& context_;
  const Transport& transport_;
  std::stop_token stop_;
  Counts counts_;
  std::size_t remaining_ = 0;  // The connections that the predecessor still has.
  bool done_ = false;
};

}  // namespace

Result<> TakeOver(const Context& context, const Transport& transport, const std::stop_token& stop) {
  return Successor(context, transport, stop).Run();
}

}  // namespace culvert::handover
