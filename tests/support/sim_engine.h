// A third engine, in memory: TCP connections and a clock that behave the same for the same seed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <utility>

#include "base/random.h"
#include "base/unique_fd.h"
#include "io/engine.h"
#include "io/loop.h"

namespace culvert::test {

// It cuts reads and writes short, reorders and delays completions, lets a result beat its
// cancellation, and runs out of buffers.
class SimEngine final : public io::Engine {
 public:
  // One end of a connection.
  struct End {
    std::string inbox;  // What has been acknowledged and not read.
    std::size_t capacity = 64 * kKiB;
    int connect_error = 0;
    int error = 0;        // Reported once.
    bool silent = false;  // Nothing gets through in either direction.
    bool fin_received = false;
    bool dead = false;
    bool closed = false;
    io::Descriptor* descriptor = nullptr;
  };

  // How often it has done each awkward thing.
  struct Tally {
    std::uint64_t short_reads = 0;
    std::uint64_t short_writes = 0;
    std::uint64_t delayed_completions = 0;  // Which others may then overtake.
    std::uint64_t late_cancellations = 0;
    std::uint64_t resets = 0;
    std::uint64_t starved_receives = 0;
    std::uint64_t full_sockets = 0;

    bool operator==(const Tally&) const = default;
  };

  explicit SimEngine(std::uint64_t seed) : random_(seed) {}

  // The numbers are no real descriptors: give each to a socket.
  [[nodiscard]] std::pair<int, int> MakeConnection();
  [[nodiscard]] End& EndOf(int fd) { return ends_.at(static_cast<std::size_t>(fd - kFirstFd)); }
  // As a middlebox would: both ends get a reset.
  void Break(int fd);
  // Only so many receives get a buffer in one turn. The others wait, as on a ring that has run dry.
  void LimitReceiveBuffers(std::size_t count) { receive_buffers_ = count; }
  [[nodiscard]] const Tally& tally() const { return tally_; }
  // The wall clock stands still, at kNow, but for these jumps.
  void JumpWallClock(Duration by) { wall_jumps_ += by; }
  // Runs the loop until nothing is left to do before `duration` has passed.
  void Run(io::Loop& loop, Duration duration);

  void Connect(io::Descriptor& socket, const SocketAddress& peer) override;
  void Receive(io::Descriptor& socket, std::size_t limit) override;
  void Send(io::Descriptor& socket, const io::ByteQueue& queue) override;
  void AwaitError(io::Descriptor& socket) override { Begin(socket, io::Op::kAwaitError); }
  void AwaitData(io::Descriptor& socket) override { Begin(socket, io::Op::kAwaitData); }
  void AwaitReadable(io::Descriptor& socket) override { Begin(socket, io::Op::kAwaitReadable); }
  void Cancel(io::Descriptor& socket) override { socket.notes().cancelled = true; }
  int SendWhatFits(io::Descriptor& socket, io::ByteQueue& queue) override;
  [[nodiscard]] io::Forwarded Forward(io::Descriptor& from, io::Descriptor& to, std::size_t limit,
                                      io::ByteQueue& overflow) override;
  void ShutdownWrite(io::Descriptor& socket) override;
  [[nodiscard]] io::SendProgress Progress(const io::Descriptor& socket) override;
  void Close(io::Descriptor& socket, bool reset) override;
  void Wait(std::optional<Duration> timeout) override;
  void Dispatch() override;
  void Wake() override { woken_ = true; }
  [[nodiscard]] Instant Now() override { return now_; }
  [[nodiscard]] WallTime WallNow() override;
  [[nodiscard]] std::uint64_t Seed() override { return random_(); }

 private:
  static constexpr int kFirstFd = 1 << 24;

  [[nodiscard]] End& PeerOf(int fd) { return EndOf(fd ^ 1); }
  void Begin(io::Descriptor& socket, io::Op op);
  [[nodiscard]] bool Ready(io::Descriptor& socket, io::Op op);
  void Perform(io::Descriptor& socket, io::Op op);
  [[nodiscard]] int Transmit(int fd, Bytes bytes);
  [[nodiscard]] std::size_t Shorten(std::size_t size, std::uint64_t& count);
  void DeliverReset(End& end);

  Random random_;
  std::deque<End> ends_;
  Tally tally_;
  std::size_t receive_buffers_ = SIZE_MAX;
  Instant now_{std::chrono::hours(1)};
  Instant horizon_ = now_;
  Duration wall_jumps_{};
  bool woken_ = false;
  bool idle_ = false;
};

}  // namespace culvert::test
