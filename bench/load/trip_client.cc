// Small round trips to an echo server, each checked byte for byte.
#include <sys/epoll.h>
#include <sys/timerfd.h>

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
// A patrol begins this many trips each millisecond, whether or not earlier ones have ended.
constexpr std::size_t kPatrolTripsPerTick = 2;
// Trips at once while a patrol's connections are opened or checked.
constexpr std::size_t kSweepWidth = 16;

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
  [[nodiscard]] bool idle() const { return awaited_.empty(); }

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

// Calls back once for each millisecond that passes.
class Ticker final : public Pollee {
 public:
  Ticker(Poller& poller, std::function<void()> on_tick)
      : Pollee(poller, UniqueFd(Must(timerfd_create(CLOCK_MONOTONIC, 0), "timerfd_create"))),
        on_tick_(std::move(on_tick)) {
    constexpr timespec kTick{.tv_nsec = 1'000'000};
    const itimerspec schedule{.it_interval = kTick, .it_value = kTick};
    Must(timerfd_settime(socket().get(), 0, &schedule, nullptr), "timerfd_settime");
    Await(EPOLLIN);
  }

 private:
  void OnReady(std::uint32_t /*events*/) override {
    std::uint64_t ticks = 0;
    Must(static_cast<int>(read(socket().get(), &ticks, sizeof ticks)), "reading a timer");
    for (; ticks > 0; --ticks) on_tick_();
  }

  std::function<void()> on_tick_;
};

class Patrol {
 public:
  explicit Patrol(const Options& options) : options_(&options) {}

  // One trip on every connection, which the first sweep opens.
  void Sweep() {
    for (std::size_t i = 0; i < options_->connections; ++i) {
      poller_.RunUntil([&] { return under_way_ < kSweepWidth; });
      ++under_way_;
      if (i < trippers_.size()) {
        trippers_[i]->StartTrip();
      } else {
        trippers_.push_back(&poller_.Add<Tripper>(options_->to, on_trip_));
      }
    }
    poller_.RunUntil([&] { return under_way_ == 0; });
    latencies_.clear();
  }

  void Measure() {
    const Stopwatch stopwatch(*options_);
    Ticker& ticker = poller_.Add<Ticker>([this] {
      for (std::size_t i = 0; i < kPatrolTripsPerTick; ++i) VisitNext();
    });
    poller_.RunUntil([&] { return stopwatch.expired(Now()); });
    ticker.Retire();
    poller_.RunUntil([&] { return under_way_ == 0; });
    stopwatch.Report(latencies_.size(), latencies_);
  }

 private:
  // Neighbours share a tunnel and move together, so consecutive visits go far apart.
  void VisitNext() {
    constexpr std::size_t kPrimeStride = 1009;
    next_ = (next_ + kPrimeStride) % trippers_.size();
    if (!trippers_[next_]->idle()) return;
    ++under_way_;
    trippers_[next_]->StartTrip();
  }

  const Options* options_;
  Poller poller_;
  std::vector<Tripper*> trippers_;
  std::vector<Duration> latencies_;
  std::size_t under_way_ = 0;
  std::size_t next_ = 0;
  Tripper::Callback on_trip_ = [this](Tripper& tripper) {
    --under_way_;
    latencies_.push_back(Now() - tripper.started());
  };
};

}  // namespace

void RunPatrolClient(const Options& options) {
  Patrol patrol(options);
  for (bool again = true; again; again = options.stepped) {
    patrol.Sweep();
    patrol.Measure();
  }
}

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
