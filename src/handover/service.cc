#include "handover/service.h"

#include <cerrno>
#include <chrono>
#include <tuple>
#include <utility>

#include "base/log.h"
#include "handover/predecessor.h"
#include "handover/protocol.h"
#include "handover/successor.h"

namespace culvert::handover {
namespace {

// This is more than a node has proxies, however many rollouts overlap.
constexpr std::size_t kMaxPeers = 8;
constexpr Duration kSearchInterval = std::chrono::milliseconds(200);

// The socket of a process that has gone is not worth a warning.
bool IsAbsence(const Error& error) { return error.code == ECONNREFUSED || error.code == ENOENT; }

Result<Pods> BorrowFrom(const Result<UnixTransport>& transport, const Hello& identity,
                        Purpose purpose) {
  if (!transport) return std::unexpected(transport.error());
  const Result<Hello> theirs = SendHello(*transport, identity, purpose);
  if (!theirs) return std::unexpected(theirs.error());
  return Expect<Pods>(*transport);
}

}  // namespace

std::vector<Pods> Borrow(const SocketDirectory& directory, const Hello& identity, Purpose purpose,
                         const std::string& own_name) {
  std::vector<Pods> borrowed;
  for (const std::string& name : ListSockets(directory.path)) {
    if (name == own_name) continue;
    Result<Pods> pods = BorrowFrom(Connect(directory, name), identity, purpose);
    if (pods) {
      borrowed.push_back(std::move(*pods));
    } else if (!IsAbsence(pods.error())) {
      log::Warn(log::kApp, "cannot share the listeners of the proxy at {}/{}: {}", directory.path,
                name, pods.error().message);
    }
  }
  return borrowed;
}

Service::~Service() { StopAccepting(); }

std::vector<Pods> Service::Join() {
  Result<std::unique_ptr<HandoverListener>> listener = HandoverListener::Open(directory_.path);
  if (!listener) {
    log::Warn(log::kApp, "no proxy can hand its connections over to this one: {}",
              listener.error().message);
    return {};
  }
  listener_ = std::move(*listener);
  accept_thread_ = std::jthread([this](const std::stop_token& stop) { AcceptPeers(stop); });
  return Borrow(directory_, context_.identity, Purpose::kAskPods, listener_->name());
}

void Service::Leave() {
  StopAccepting();
  predecessor_thread_ = std::jthread([this](const std::stop_token& stop) { SeekSuccessor(stop); });
}

void Service::StopAccepting() {
  accept_thread_.request_stop();
  if (listener_) listener_->Close();
}

// Leaving this function stops each peer's thread, and waits for it.
void Service::AcceptPeers(const std::stop_token& stop) {
  std::list<PeerThread> peers;
  while (!stop.stop_requested()) {
    Result<UnixTransport> transport = listener_->Accept(directory_.reply_timeout);
    if (!transport) {
      if (transport.error().code == EINTR || stop.stop_requested()) continue;
      log::Warn(log::kApp, "refusing a caller on the handover socket: {}",
                transport.error().message);
      context_.runtime->Sleep(stop, kSearchInterval);
      continue;
    }
    peers.remove_if([](const PeerThread& peer) { return peer.finished.load(); });
    if (peers.size() == kMaxPeers) continue;
    PeerThread& peer = peers.emplace_back();
    peer.thread = std::jthread(
        [this, &peer, accepted = std::move(*transport)](const std::stop_token& own_stop) mutable {
          RunPeer(std::move(accepted), own_stop);
          peer.finished = true;
        });
  }
  // Peers in the listen queue learn at once that we are leaving.
  for (std::size_t i = 0; i < kMaxPeers * 2 && listener_->Accept(directory_.reply_timeout); ++i) {
  }
}

// The transport closes with the thread, because it would keep the peer's network namespace alive.
void Service::RunPeer(UnixTransport transport,
                      const std::stop_token& stop) {  // NOLINT(*-value-param)
  const std::stop_callback on_stop(stop, [&transport] { transport.StopReceiving(); });
  const Result<> served = Serve(transport, stop);
  if (served) return;
  const std::string cause = stop.stop_requested() ? "it is leaving too" : served.error().message;
  if (!stop.stop_requested()) log::Warn(log::kApp, "a handover to this proxy failed: {}", cause);
  std::ignore = Send(transport, Refusal{cause});
}

Result<> Service::Serve(const Transport& transport, const std::stop_token& stop) {
  const Result<Hello> theirs = AnswerHello(transport, context_.identity);
  if (!theirs) return std::unexpected(theirs.error());
  if (theirs->purpose == Purpose::kHandOver) return TakeOver(context_, transport, stop);
  const bool pods = theirs->purpose == Purpose::kAskPods;
  const bool own = !pods && theirs->namespace_id == context_.identity.namespace_id;
  Result<Pods> lent = OnControlThread(
      context_, stop, [&host = context_.host, pods, own] { return host.Lend(pods, own); });
  if (!lent) return std::unexpected(lent.error());
  return Send(transport, std::move(*lent));
}

void Service::SeekSuccessor(const std::stop_token& stop) {
  const auto drain = [&host = context_.host](bool alone) {
    host.Post([&host, alone] { host.Drain(alone); });
  };
  const Instant deadline = context_.runtime->Now() + context_.deadline;
  std::string last_failure;
  do {
    bool alone = true;
    for (const std::string& name : ListSockets(directory_.path)) {
      const Result<UnixTransport> transport = Connect(directory_, name);
      const Result<> handed_over = transport ? HandOver(context_, *transport, deadline, stop)
                                             : std::unexpected(transport.error());
      if (handed_over) return drain(/*alone=*/false);
      alone = alone && IsAbsence(handed_over.error());
      const std::string& cause = handed_over.error().message;
      if (!IsAbsence(handed_over.error()) && std::exchange(last_failure, cause) != cause) {
        log::Warn(log::kApp, "cannot hand over to the proxy at {}/{}: {}", directory_.path, name,
                  cause);
      }
    }
    drain(alone);
  } while (context_.runtime->Sleep(stop, kSearchInterval));
}

}  // namespace culvert::handover
