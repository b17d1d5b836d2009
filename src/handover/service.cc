#include "handover/service.h"

#include <cerrno>
#include <chrono>
#include <tuple>
#include <utility>

#include "base/log.h"
#include "handover/conversation.h"
#include "handover/predecessor.h"
#include "handover/successor.h"

namespace culvert::handover {
namespace {

// More than a node has proxies, however many rollouts overlap.
constexpr std::size_t kMostVisits = 8;
constexpr Duration kSearchInterval = std::chrono::milliseconds(200);

// The socket of a process that has gone is no news.
bool IsAbsence(const Error& error) { return error.code == ECONNREFUSED || error.code == ENOENT; }

Result<Pods> BorrowFrom(const Result<Link>& link, const Hello& identity, Purpose purpose) {
  if (!link) return std::unexpected(link.error());
  const Result<Hello> theirs = Greet(*link, identity, purpose);
  if (!theirs) return std::unexpected(theirs.error());
  return Expect<Pods>(*link);
}

}  // namespace

std::vector<Pods> Borrow(const SocketDirectory& venue, const Hello& identity, Purpose purpose,
                         const std::string& own_name) {
  std::vector<Pods> borrowed;
  for (const std::string& name : ListDoorways(venue.directory)) {
    if (name == own_name) continue;
    Result<Pods> pods = BorrowFrom(Connect(venue, name), identity, purpose);
    if (pods) {
      borrowed.push_back(std::move(*pods));
    } else if (!IsAbsence(pods.error())) {
      log::Warn(log::kApp, "cannot share the listeners of the proxy at {}/{}: {}", venue.directory,
                name, pods.error().message);
    }
  }
  return borrowed;
}

Service::~Service() { CloseDoor(); }

std::vector<Pods> Service::Join() {
  Result<std::unique_ptr<HandoverListener>> doorway = HandoverListener::Open(venue_.directory);
  if (!doorway) {
    log::Warn(log::kApp, "no proxy can hand its connections over to this one: {}",
              doorway.error().message);
    return {};
  }
  doorway_ = std::move(*doorway);
  doorkeeper_ = std::jthread([this](const std::stop_token& stop) { AnswerDoor(stop); });
  return Borrow(venue_, context_.identity, Purpose::kAskPods, doorway_->name());
}

void Service::Leave() {
  CloseDoor();
  leaver_ = std::jthread([this](const std::stop_token& stop) { SeekSuccessor(stop); });
}

void Service::CloseDoor() {
  doorkeeper_.request_stop();
  if (doorway_) doorway_->Close();
}

// Leaving this function stops each visit, and waits for it.
void Service::AnswerDoor(const std::stop_token& stop) {
  std::list<Visit> visits;
  while (!stop.stop_requested()) {
    Result<Link> link = doorway_->Accept(venue_.answer_time);
    if (!link) {
      if (link.error().code == EINTR || stop.stop_requested()) continue;
      log::Warn(log::kApp, "refusing a caller on the handover socket: {}", link.error().message);
      Rest(stop, kSearchInterval);
      continue;
    }
    visits.remove_if([](const Visit& visit) { return visit.over.load(); });
    if (visits.size() == kMostVisits) continue;
    Visit& visit = visits.emplace_back();
    visit.thread = std::jthread(
        [this, &visit, caller = std::move(*link)](const std::stop_token& own_stop) mutable {
          Receive(std::move(caller), own_stop);
          visit.over = true;
        });
  }
  // Those who were waiting hear at once that we are leaving.
  for (std::size_t i = 0; i < kMostVisits * 2 && doorway_->Accept(venue_.answer_time); ++i) {
  }
}

// The link goes with the visit: it would keep the other's network namespace alive.
void Service::Receive(Link link, const std::stop_token& stop) {  // NOLINT(*-value-param)
  const std::stop_callback on_stop(stop, [&link] { link.StopReceiving(); });
  const Result<> served = Serve(link, stop);
  if (served) return;
  const std::string cause = stop.stop_requested() ? "it is leaving too" : served.error().message;
  if (!stop.stop_requested()) log::Warn(log::kApp, "a handover to this proxy failed: {}", cause);
  std::ignore = Say(link, Refusal{cause});
}

Result<> Service::Serve(const Link& link, const std::stop_token& stop) {
  const Result<Hello> theirs = AnswerGreeting(link, context_.identity);
  if (!theirs) return std::unexpected(theirs.error());
  if (theirs->purpose == Purpose::kHandOver) return TakeOver(context_, link, stop);
  const bool pods = theirs->purpose == Purpose::kAskPods;
  const bool own = !pods && theirs->namespace_id == context_.identity.namespace_id;
  Result<Pods> lent = OnControlThread(
      context_, stop, [&host = context_.host, pods, own] { return host.Lend(pods, own); });
  if (!lent) return std::unexpected(lent.error());
  return Say(link, std::move(*lent));
}

void Service::SeekSuccessor(const std::stop_token& stop) {
  const auto drain = [&host = context_.host](bool alone) {
    host.Post([&host, alone] { host.Drain(alone); });
  };
  const Instant deadline = std::chrono::steady_clock::now() + context_.deadline;
  std::string last_failure;
  do {
    bool alone = true;
    for (const std::string& name : ListDoorways(venue_.directory)) {
      const Result<Link> link = Connect(venue_, name);
      const Result<> given =
          link ? Give(context_, *link, deadline, stop) : std::unexpected(link.error());
      if (given) return drain(/*alone=*/false);
      alone = alone && IsAbsence(given.error());
      const std::string& cause = given.error().message;
      if (!IsAbsence(given.error()) && std::exchange(last_failure, cause) != cause) {
        log::Warn(log::kApp, "cannot hand over to the proxy at {}/{}: {}", venue_.directory, name,
                  cause);
      }
    }
    drain(alone);
  } while (Rest(stop, kSearchInterval));
}

}  // namespace culvert::handover
