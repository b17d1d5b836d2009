#include "tests/simulation/handover_attempt.h"

#include <gtest/gtest.h>

#include <functional>
#include <tuple>
#include <variant>

#include "handover/predecessor.h"
#include "handover/protocol.h"
#include "handover/successor.h"

namespace culvert::simulation {
namespace {

// Four messages come before the first offer, and each batch has four more.
constexpr std::uint64_t kFirstOffer = 5;
constexpr std::uint64_t kMessagesOfTwoBatches = 8;
constexpr std::uint64_t kLongestFaultDelay = 8;

void CountCases(const hbone::TunnelState& offered, Environment& environment) {
  if (!offered.tls.partial_record.empty()) environment.Count("half a record is offered");
  if (offered.http2.retiring) environment.Count("a retiring tunnel is offered");
  for (const hbone::StreamState& stream : offered.http2.streams) {
    if (!stream.unsent.empty()) environment.Count("a stream is offered with unsent bytes");
    if (stream.widened) environment.Count("a widened stream is offered");
  }
}

}  // namespace

HandoverAttempt::HandoverAttempt(Environment& environment, Observers observers, std::size_t node,
                                 Process& predecessor, Process& successor)
    : environment_(environment),
      observers_(observers),
      node_(node),
      predecessor_(predecessor),
      successor_(successor),
      predecessor_end_(environment, predecessor.id(),
                       std::bind_front(&HandoverAttempt::Observe, this)),
      successor_end_(environment, successor.id(),
                     std::bind_front(&HandoverAttempt::Observe, this)) {
  MemoryTransport::Connect(predecessor_end_, successor_end_);
}

bool HandoverAttempt::Run(Fault fault) {
  Scheduler& scheduler = environment_.scheduler;
  // The injector and the successor each have a thread. The predecessor uses the caller's.
  const Thread successor(scheduler, [this] { RunSuccessor(); });
  const Thread injector(scheduler, [this, fault] { Inject(fault); });
  const handover::Context& context = predecessor_.context();
  const Result<> result = handover::HandOver(
      context, predecessor_end_, scheduler.now() + context.deadline, predecessor_.stop_token());
  predecessor_end_.Close();
  successor.Join();
  over_ = true;
  injector.Join();
  if (!result && !injected_) ADD_FAILURE() << "a handover failed: " << result.error().message;
  return result.has_value();
}

void HandoverAttempt::RunSuccessor() {
  const handover::Context& context = successor_.context();
  if (handover::AnswerHello(successor_end_, context.identity)) {
    const Result<> result = handover::TakeOver(context, successor_end_, successor_.stop_token());
    if (!result && !injected_) ADD_FAILURE() << "a takeover failed: " << result.error().message;
  }
  successor_end_.Close();
}

// The delay is counted from a random message, so that short stages are hit as well as long ones.
void HandoverAttempt::Inject(Fault fault) {
  if (fault == Fault::kNone) return;
  Random& random = environment_.random;
  const std::uint64_t message =
      environment_.OneIn(5)
          ? random.Below(kFirstOffer)
          : kFirstOffer + random.Below(environment_.OneIn(3) ? kMessagesOfTwoBatches : 3);
  environment_.scheduler.Await([&] { return over_ || messages_ >= message; });
  environment_.scheduler.Yield(random.Below(1 + random.Below(kLongestFaultDelay)));
  if (over_) return;
  injected_ = true;
  if (fault == Fault::kSuccessorGivesUp) {
    environment_.Count(fmt::format("the successor gives up {}", stage_));
    return successor_end_.StopReceiving();
  }
  const bool predecessor = fault == Fault::kPredecessorDies;
  environment_.Count(
      fmt::format("the {} dies {}", predecessor ? "predecessor" : "successor", stage_));
  Process& victim = predecessor ? predecessor_ : successor_;
  observers_.traffic.NoteDeath(victim.id(), node_);
  (predecessor ? predecessor_end_ : successor_end_).Close();
  victim.Kill();
}

void HandoverAttempt::Observe(const handover::Message& message) {
  ++messages_;
  if (const auto* offer = std::get_if<handover::Offer>(&message)) {
    stage_ = "during an offer";
    ObserveOffer(*offer);
  } else if (const auto* verdict = std::get_if<handover::Verdict>(&message)) {
    stage_ = "after a verdict";
    for (const std::string& objection : verdict->objections) {
      EXPECT_EQ(objection, "") << "the successor declined a group";
    }
  } else if (const auto* release = std::get_if<handover::Release>(&message)) {
    stage_ = "during a release";
    ObserveRelease(*release);
  } else if (std::holds_alternative<handover::Adopted>(message)) {
    stage_ = "after an adoption";
  } else if (const auto* done = std::get_if<handover::Done>(&message)) {
    EXPECT_EQ(done->declined, 0U) << "connections stayed with the predecessor";
  }
}

void HandoverAttempt::ObserveOffer(const handover::Offer& offer) {
  offered_.clear();
  for (const proxy::ConnectionGroup& group : offer.groups) {
    observers_.windows.Record(group);
    std::vector<test::SimSocket*>& sockets = offered_.emplace_back();
    const auto note = [&](const auto& channel) {
      const auto* socket = std::get_if<io::SocketState>(&channel);
      if (socket == nullptr) return;
      sockets.push_back(&environment_.network.SocketOf(socket->fd.get()));
      if (!socket->unsent.empty()) environment_.Count("a socket is offered with unsent bytes");
      if (socket->end_sent != socket->reading_over)
        environment_.Count("a half-closed socket is offered");
    };
    for (const proxy::ExportedConnection& connection : group.connections) {
      note(connection.client);
      note(connection.server);
    }
    if (group.tunnels.size() > 1) environment_.Count("a nested tunnel is offered");
    for (const proxy::ExportedTunnel& tunnel : group.tunnels) {
      note(tunnel.transport);
      CountCases(tunnel.state, environment_);
    }
  }
}

// The successor owns a group from the moment when its release is sent.
void HandoverAttempt::ObserveRelease(const handover::Release& release) {
  for (std::size_t i = 0; i < release.released.size(); ++i) {
    environment_.Count(release.released[i] ? "a group moves" : "a group changes while on offer");
    if (!release.released[i]) continue;
    for (test::SimSocket* socket : offered_.at(i)) socket->owner = successor_.id();
  }
}

}  // namespace culvert::simulation
