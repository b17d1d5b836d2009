#include "handover/predecessor.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <future>
#include <tuple>
#include <utility>

#include "base/log.h"
#include "handover/conversation.h"

namespace culvert::handover {
namespace {

using Clock = std::chrono::steady_clock;

// Between passes, as a share of the time so far.
constexpr int kWaitedPerRest = 10;
constexpr Duration kLongestRest = std::chrono::milliseconds(250);
// One stream that is not yet set up keeps its whole tunnel here. So after the first of these shares
// of our time, tunnels are closed to new streams, and after the second, such streams are cut.
constexpr double kShareBeforeRetiring = 0.2;
constexpr double kShareBeforeCutting = 0.6;

class Predecessor : Pinned {
 public:
  Predecessor(const Context& context, const Link& link, Instant deadline, std::stop_token stop)
      : context_(context), link_(link), deadline_(deadline), stop_(std::move(stop)) {}
  ~Predecessor() {
    OnEachWorker([](proxy::Worker& worker) { worker.exporter().Reset(); });
  }

  Result<> Run() {
    const Result<Hello> theirs = Greet(link_, context_.identity, Purpose::kHandOver);
    if (!theirs) return std::unexpected(theirs.error());
    Result<> step = GivePods(theirs->namespace_id == context_.identity.namespace_id);
    if (step) step = GiveConnections();
    if (!step) {
      // So that the other does not take us for dead.
      std::ignore = Say(link_, Refusal{step.error().message});
      if (moved_ > 0) log::Info(log::kApp, "{} connections had moved by then", moved_);
      return step;
    }
    context_.statistics.Count(Statistics::Way::kOut, {.declined = left_});
    std::ignore = Say(link_, Done{left_});
    log::Info(log::kApp, "handed over {} connections in {} ms; declined: {}", moved_,
              std::chrono::ceil<std::chrono::milliseconds>(last_moved_ - began_).count(), left_);
    return {};
  }

 private:
  Result<> GivePods(bool same_namespace) {
    Host& host = context_.host;
    Result<Pods> pods = OnControlThread(context_, stop_, [&host, same_namespace] {
      return host.Lend(/*pods=*/true, same_namespace);
    });
    if (!pods) return std::unexpected(pods.error());
    pods->connections = TakeCensus().connections;
    Result<PodsTaken> answer = Ask<PodsTaken>(link_, std::move(*pods));
    if (!answer) return std::unexpected(answer.error());
    return OnControlThread(context_, stop_, [&host, taken = std::move(*answer)] {
      host.OnPodsTaken(taken);
      return Result<>();
    });
  }

  Result<> GiveConnections() {
    bool retired = false;
    // One empty census proves nothing: a socket may have been on its way between two workers.
    for (int empty_in_a_row = 0; empty_in_a_row < 2;) {
      const proxy::Census census = TakeCensus();
      if (stop_.stop_requested()) break;
      empty_in_a_row = census.candidates + census.unsettled == 0 ? empty_in_a_row + 1 : 0;
      if (empty_in_a_row > 0) continue;
      const Duration waited = Clock::now() - began_;
      // A batch that always fails must not always come before the same workers.
      const std::size_t count = context_.workers.count();
      const auto first =
          static_cast<std::size_t>(began_.time_since_epoch() / std::chrono::microseconds(1));
      for (std::size_t i = 0; i < count; ++i) {
        if (Result<> given = GiveAllOf((first + i) % count); !given) return given;
      }
      const auto allowed = deadline_ - began_;
      if (waited > allowed * kShareBeforeRetiring && !std::exchange(retired, true)) {
        context_.host.Post([&host = context_.host] { host.Drain(/*alone=*/false); });
      }
      if (waited > allowed * kShareBeforeCutting) {
        OnEachWorker(
            [this](proxy::Worker& worker) { worker.CutUnsettled(context_.fixed_pod_uid); });
      }
      Rest(stop_, std::min(waited / kWaitedPerRest, kLongestRest));
    }
    return {};
  }

  // It begins a pass on every worker.
  proxy::Census TakeCensus() {
    proxy::Census census;
    OnEachWorker([&](proxy::Worker& worker) { worker.BeginPass(context_.fixed_pod_uid, census); });
    left_ = census.connections;
    return census;
  }

  Result<> GiveAllOf(std::size_t worker) {
    while (!stop_.stop_requested()) {
      std::vector<proxy::ConnectionGroup> parcels = Collect(worker);
      if (parcels.empty()) break;
      if (Result<> given = GiveBatch(worker, std::move(parcels)); !given) return given;
    }
    return {};
  }

  std::vector<proxy::ConnectionGroup> Collect(std::size_t index) {
    std::promise<std::vector<proxy::ConnectionGroup>> promise;
    auto collected = promise.get_future();
    auto deliver = [promise =
                        std::move(promise)](std::vector<proxy::ConnectionGroup> parcels) mutable {
      promise.set_value(std::move(parcels));
    };
    context_.workers.Post(index, [deliver = std::move(deliver)](proxy::Worker& worker) mutable {
      worker.exporter().Collect(std::move(deliver));
    });
    return collected.get();
  }

  Result<> GiveBatch(std::size_t index, std::vector<proxy::ConnectionGroup> parcels) {
    const std::size_t count = parcels.size();
    const Result<Verdict> verdict = Ask<Verdict>(link_, Offer{std::move(parcels)});
    if (!verdict) return std::unexpected(verdict.error());
    if (verdict->objections.size() != count) return Fail("the verdict does not match the offer");
    for (const std::string& objection : verdict->objections) {
      if (!objection.empty() && !std::exchange(objection_logged_, true)) {
        log::Warn(log::kApp, "the other process declines some connections: {}", objection);
      }
    }

    // On the worker, so that nothing can change between the last check and the release.
    Result<> sent;
    std::size_t released = 0;
    const auto release = [&](const proxy::Exporter::Release& plan) {
      released = plan.connections;
      sent = Say(link_, Release{plan.parcels, plan.paused, left_ - std::min(left_, released)});
      return sent.has_value();
    };
    OnWorker(context_, index, [&](proxy::Worker& worker) {
      worker.exporter().Conclude(verdict->objections, release);
    });
    if (!sent) return sent;
    left_ -= std::min(left_, released);

    const Result<Adopted> adopted = Expect<Adopted>(link_);
    const bool died = !adopted && adopted.error().code == ECONNRESET;
    context_.statistics.Count(Statistics::Way::kOut,
                              died ? Tally{.lost = released} : Tally{.moved = released});
    if (!adopted) return std::unexpected(adopted.error());
    moved_ += released;
    last_moved_ = Clock::now();
    return {};
  }

  template <typename Task>
  void OnEachWorker(const Task& task) {
    for (std::size_t index = 0; index < context_.workers.count(); ++index)
      OnWorker(context_, index, task);
  }

  const Context& context_;
  const Link& link_;
  Instant deadline_;
  std::stop_token stop_;
  Instant began_ = Clock::now();
  Instant last_moved_ = began_;
  std::size_t moved_ = 0;
  std::size_t left_ = 0;
  bool objection_logged_ = false;
};

}  // namespace

Result<> Give(const Context& context, const Link& link, Instant deadline,
              const std::stop_token& stop) {
  return Predecessor(context, link, deadline, stop).Run();
}

}  // namespace culvert::handover
