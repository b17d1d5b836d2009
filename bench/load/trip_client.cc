// Small round trips to an echo server, each checked byte for byte.
#include <sys/epoll.h>

#include <array>
#include <cstring>
#include <functional>
#include <vector>

#include "base/error.h"
#include "bench/load/modes.h"
#include "bench/load/poller.h"
#include "bench/load/sockets.h"
#include "bench/load/stopwatch.h"

namespace culvert::load {
namespace {

constexpr std::size_t kTripBytes = 128;

class Tripper final : public Pollee {
 public:
  using Callback = std::function<void(Tripper&)>;

  // Makes its first trip once it is connected. `on_trip` must outlive it.
  Tripper(Poller& poller, const SocketAddress& to, const Callback& on_trip)
      : Pollee(poller, StartConnecting(to)), on_trip_(&on_trip) {
    Await(EPOLLOUT);
  }

  void StartTrip() {
    started_ = Now();
    SendMessage();
  }
  [[nodiscard]] Instant started() const { return started_; }

 private:
  void SendMessage() {
    static std::uint64_t trips = 0;
    ++trips;  // Makes each message unlike any other, so that a crossed stream shows.
    std::memcpy(message_.data(), &trips, sizeof trips);
    const Transfer sent = Send(socket(), message_);
    if (sent.bytes != kTripBytes) Die("sending: " + ErrnoText(sent.error));
    awaited_ = message_;
    Await(EPOLLIN);
  }

  void OnReady(std::uint32_t events) override {
    if ((events & EPOLLOUT) != 0) return SendMessage();
    const Transfer got = Receive(socket(), Scratch());
    if (got.failed()) Die("receiving: " + ErrnoText(got.error));
    if (got.ended()) Die("the server closed a connection");
    if (got.bytes == 0) return;
    if (!AsText(awaited_).starts_with(AsText(Scratch().first(got.bytes)))) Die("a wrong echo");
    awaited_ = awaited_.subspan(got.bytes);
    if (awaited_.empty()) (*on_trip_)(*this);
  }

  const Callback* on_trip_;
  Instant started_ = Now();
  std::array<std::uint8_t, kTripBytes> message_{};
  Bytes awaited_;
};

// Keeps `options.connections` trips under way until the time or the limit is reached.
class TripTally {
 public:
  explicit TripTally(const Options& options)
      : stopwatch_(options), limit_(options.limit), begun_(options.connections) {}

  // Returns whether to begin another.
  bool Count(const Tripper& tripper) {
    const Instant now = Now();
    latencies_.push_back(now - tripper.started());
    if (stopwatch_.expired(now) || begun_ >= limit_) return false;
    ++begun_;
    return true;
  }

  void Finish(Poller& poller) {
    poller.RunUntil([&] { return latencies_.size() == begun_; });
    stopwatch_.Report(begun_, std::move(latencies_));
  }

 private:
  Stopwatch stopwatch_;
  std::size_t limit_;
  std::size_t begun_;
  std::vector<Duration> latencies_;
};

void RunNewConnections(const Options& options, bool keep_open) {
  Poller poller;
  TripTally tally(options);
  Tripper::Callback on_trip;
  on_trip = [&](Tripper& tripper) {
    if (tally.Count(tripper)) poller.Add<Tripper>(options.to, on_trip);
    if (!keep_open) tripper.Retire();
  };
  for (std::size_t i = 0; i < options.connections; ++i) poller.Add<Tripper>(options.to, on_trip);
  tally.Finish(poller);
}

}  // namespace

void RunRoundTripClient(const Options& options) {
  Poller poller;
  std::vector<Tripper*> warmed;
  Tripper::Callback on_trip = [&](Tripper& tripper) { warmed.push_back(&tripper); };
  for (std::size_t i = 0; i < options.connections; ++i) poller.Add<Tripper>(options.to, on_trip);
  poller.RunUntil([&] { return warmed.size() == options.connections; });

  TripTally tally(options);
  on_trip = [&](Tripper& tripper) {
    if (tally.Count(tripper)) tripper.StartTrip();
  };
  for (Tripper* tripper : warmed) tripper->StartTrip();
  tally.Finish(poller);
}

void RunConnectClient(const Options& options) { RunNewConnections(options, false); }
void RunHoldClient(const Options& options) { RunNewConnections(options, true); }

}  // namespace culvert::load
