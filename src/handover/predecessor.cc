#include "handover/predecessor.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <tuple>
#include <utility>

#include "base/log.h"
#include "handover/protocol.h"
#include "proxy/worker/worker.h"

namespace culvert::handover {
namespace {

// The sleep between two passes is a share of the time that has elapsed.
constexpr int kElapsedPerSleep = 10;
constexpr Duration kLongestSleep = std::chrono::milliseconds(250);
// One stream that is not yet set up keeps its whole tunnel here. So after the first of these shares
// of our time, tunnels are closed to new streams, and after the second, such streams are cut.
constexpr double kShareBeforeRetiring = 0.2;
constexpr double kShareBeforeCutting = 0.6;

class Predecessor : Pinned {
 public:
  Predecessor(const Context& context, const Transport& transport, Instant deadline,
              std::stop_token stop)
      : context_(context),
        runtime_(*context.runtime),
        transport_(transport),
        deadline_(deadline),
        stop_(std::move(stop)) {}
  ~Predecessor() {
    OnEachWorker([](proxy::Worker& worker) { worker.exporter().Reset(); });
  }

  Result<> Run() {
    const Result<Hello> theirs = SendHello(transport_, context_.identity, Purpose::kHandOver);
    if (!theirs) return std::unexpected(theirs.error());
    Result<> step = SendPods(theirs->namespace_id == context_.identity.namespace_id);
    if (step) step = SendConnections();
    if (!step) {
      // Without a refusal, the successor would take us for dead.
      std::ignore = Send(transport_, Refusal{step.error().message});
      if (moved_ > 0) log::Info(log::kApp, "{} connections had moved by then", moved_);
      return step;
    }
    context_.statistics.Count(Statistics::Direction::kOut, {.declined = remaining_});
    std::ignore = Send(transport_, Done{remaining_});
    log::Info(log::kApp, "handed over {} connections in {} ms; declined: {}", moved_,
              std::chrono::ceil<std::chrono::milliseconds>(last_moved_ - began_).count(),
              remaining_);
    return {};
  }

 private:
  Result<> SendPods(bool same_namespace) {
    Host& host = context_.host;
    Result<Pods> pods = OnControlThread(context_, stop_, [&host, same_namespace] {
      return host.Lend(/*pods=*/true, same_namespace);
    });
    if (!pods) return std::unexpected(pods.error());
    pods->connections = BeginPass().connections;
    Result<PodsTaken> reply = Request<PodsTaken>(transport_, std::move(*pods));
    if (!reply) return std::unexpected(reply.error());
    return OnControlThread(context_, stop_, [&host, taken = std::move(*reply)] {
      host.OnPodsTaken(taken);
      return Result<>();
    });
  }

  Result<> SendConnections() {
    bool retired = false;
    // One empty count proves nothing: a socket may have been on its way between two workers.
    for (int empty_in_a_row = 0; empty_in_a_row < 2;) {
      const proxy::PassCounts counts = BeginPass();
      if (stop_.stop_requested()) break;
      empty_in_a_row = counts.candidates + counts.in_setup == 0 ? empty_in_a_row + 1 : 0;
      if (empty_in_a_row > 0) continue;
      const Duration elapsed = runtime_.Now() - began_;
      // A batch that always fails must not always come before the same workers.
      const std::size_t count = runtime_.WorkerCount();
      const auto first =
          static_cast<std::size_t>(began_.time_since_epoch() / std::chrono::microseconds(1));
      for (std::size_t i = 0; i < count; ++i) {
        if (Result<> sent = SendAllOf((first + i) % count); !sent) return sent;
      }
      const auto allowed = deadline_ - began_;
      if (elapsed > allowed * kShareBeforeRetiring && !std::exchange(retired, true)) {
        context_.host.Post([&host = context_.host] { host.Drain(/*alone=*/false); });
      }
      if (elapsed > allowed * kShareBeforeCutting) {
        OnEachWorker(
            [this](proxy::Worker& worker) { worker.CutSetups(context_.unmovable_pod_uid); });
      }
      runtime_.Sleep(stop_, std::min(elapsed / kElapsedPerSleep, kLongestSleep));
    }
    return {};
  }

  // This also begins a pass on every worker.
  proxy::PassCounts BeginPass() {
    proxy::PassCounts counts;
    OnEachWorker(
        [&](proxy::Worker& worker) { worker.BeginPass(context_.unmovable_pod_uid, counts); });
    remaining_ = counts.connections;
    return counts;
  }

  Result<> SendAllOf(std::size_t worker) {
    while (!stop_.stop_requested()) {
      std::vector<proxy::ConnectionGroup> groups = Collect(worker);
      if (groups.empty()) break;
      if (Result<> sent = SendBatch(worker, std::move(groups)); !sent) return sent;
    }
    return {};
  }

  std::vector<proxy::ConnectionGroup> Collect(std::size_t index) {
    std::vector<proxy::ConnectionGroup> collected;
    runtime_.AwaitWorker(index, [&collected](proxy::Worker& worker, Runtime::Done done) {
      worker.exporter().Collect(
          [&collected, done = std::move(done)](std::vector<proxy::ConnectionGroup> groups) mutable {
            collected = std::move(groups);
            done();
          });
    });
    return collected;
  }

  Result<> SendBatch(std::size_t index, std::vector<proxy::ConnectionGroup> groups) {
    const std::size_t count = groups.size();
    const Result<Verdict> verdict = Request<Verdict>(transport_, Offer{std::move(groups)});
    if (!verdict) return std::unexpected(verdict.error());
    if (verdict->objections.size() != count) return Fail("the verdict does not match the offer");
    for (const std::string& objection : verdict->objections) {
      if (!objection.empty() && !std::exchange(objection_logged_, true)) {
        log::Warn(log::kApp, "the other process declines some connections: {}", objection);
      }
    }

    // The worker sends the release, so that nothing can change between the last check and the
    // release.
    Result<> sent;
    std::size_t released = 0;
    const auto release = [&](const proxy::Exporter::Release& plan) {
      released = plan.connections;
      sent = Send(transport_,
                  Release{plan.groups, plan.paused, remaining_ - std::min(remaining_, released)});
      return sent.has_value();
    };
    runtime_.RunOnWorker(index, [&](proxy::Worker& worker) {
      worker.exporter().Conclude(verdict->objections, release);
    });
    if (!sent) return sent;
    remaining_ -= std::min(remaining_, released);

    const Result<Adopted> adopted = Expect<Adopted>(transport_);
    const bool died = !adopted && adopted.error().code == ECONNRESET;
    context_.statistics.Count(Statistics::Direction::kOut,
                              died ? Counts{.lost = released} : Counts{.moved = released});
    if (!adopted) return std::unexpected(adopted.error());
    moved_ += released;
    last_moved_ = runtime_.Now();
    return {};
  }

  template <typename Task>
  void OnEachWorker(const Task& task) {
    for (std::size_t index = 0; index < runtime_.WorkerCount(); ++index) {
      runtime_.RunOnWorker(index, task);
    }
  }

  const Context& context_;
  Runtime& runtime_;
  const Transport& transport_;
  Instant deadline_;
  std::stop_token stop_;
  Instant began_ = runtime_.Now();
  Instant last_moved_ = began_;
  std::size_t moved_ = 0;
  std::size_t remaining_ = 0;
  bool objection_logged_ = false;
};

}  // namespace

Result<> HandOver(const Context& context, const Transport& transport, Instant deadline,
                  const std::stop_token& stop) {
  return Predecessor(context, transport, deadline, stop).Run();
}

}  // namespace culvert::handover
