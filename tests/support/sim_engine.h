// A third engine, on the simulated network. It behaves the same for the same seed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/random.h"
#include "io/engine.h"
#include "io/loop.h"
#include "tests/support/sim_network.h"

namespace culvert::test {

// It cuts reads and writes short, reorders and delays completions, lets a result beat its
// cancellation, and runs out of buffers.
class SimEngine final : public io::Engine {
 public:
  // This engine has a network of its own, and Run() moves the clock.
  explicit SimEngine(std::uint64_t seed)
      : own_network_(std::make_unique<SimNetwork>()), network_(*own_network_), random_(seed) {}
  // This engine shares `network` with others, so it leaves the clock to the caller.
  SimEngine(SimNetwork& network, ProcessId process, std::uint64_t seed)
      : network_(network), process_(process), random_(seed) {}

  // The numbers are no real descriptors: give each to a socket.
  [[nodiscard]] std::pair<int, int> MakeConnection() { return network_.MakeConnection(); }
  [[nodiscard]] SimSocket& EndOf(int fd) { return network_.SocketOf(fd); }
  // Resets both ends, as a middlebox would.
  void Break(int fd) { network_.Break(EndOf(fd)); }
  // Only so many receives get a buffer in one turn. The others wait, as on an exhausted ring.
  void LimitReceiveBuffers(std::size_t count) { receive_buffers_ = count; }
  // The wall clock stays at kNow, but for these jumps.
  void JumpWallClock(Duration by) { wall_jumps_ += by; }
  // Runs the loop until nothing is left to do before `duration` has passed.
  void Run(io::Loop& loop, Duration duration);

  // Tells whether a turn of the loop might do anything now.
  [[nodiscard]] bool HasWork() const;
  // Returns when the loop's next timer expires. It is valid while HasWork() is false.
  [[nodiscard]] Instant deadline() const { return deadline_; }

  void Connect(io::Descriptor& socket, const SocketAddress& peer) override;
  void Receive(io::Descriptor& socket, std::size_t limit) override;
  void Send(io::Descriptor& socket, const io::ByteQueue& queue) override;
  void AwaitError(io::Descriptor& socket) override { Begin(socket, io::Op::kAwaitError); }
  void AwaitData(io::Descriptor& socket) override { Begin(socket, io::Op::kAwaitData); }
  void AwaitReadable(io::Descriptor& socket) override { Begin(socket, io::Op::kAwaitReadable); }
  void Cancel(io::Descriptor& socket) override {
    socket.set_cancelled(true);
    socket.unlink();
  }
  [[nodiscard]] Result<io::Accepted, int> Accept(io::Descriptor& listener) override;
  [[nodiscard]] Result<UniqueFd> Duplicate(const io::Descriptor& socket) override;
  int SendWhatFits(io::Descriptor& socket, io::ByteQueue& queue) override;
  [[nodiscard]] io::Forwarded Forward(io::Descriptor& from, io::Descriptor& to, std::size_t limit,
                                      io::ByteQueue& overflow) override;
  void ShutdownWrite(io::Descriptor& socket) override { network_.ShutdownWrite(socket.fd()); }
  [[nodiscard]] io::SendProgress Progress(const io::Descriptor& socket) override;
  [[nodiscard]] io::PathDelay MeasureDelay(const io::Descriptor& socket) override {
    return {EndOf(socket.fd()).round_trip, EndOf(socket.fd()).round_trip};
  }
  [[nodiscard]] std::size_t MeasureMemory(const io::Descriptor& socket) override {
    return Unread(socket);
  }
  [[nodiscard]] std::size_t Unread(const io::Descriptor& socket) override {
    return EndOf(socket.fd()).inbox.size();
  }
  void Close(io::Descriptor& socket, bool reset) override;
  void Wait(std::optional<Duration> timeout, io::List<io::Descriptor>& ready) override;
  void Report(io::Descriptor& socket) override;
  void Wake() override { woken_ = true; }
  [[nodiscard]] Instant Now() override { return last_read_time_ = network_.now(); }
  [[nodiscard]] WallTime WallNow() override;
  [[nodiscard]] std::uint64_t Seed() override { return random_(); }

 private:
  void Begin(io::Descriptor& socket, io::Op op);
  [[nodiscard]] bool Ready(const io::Descriptor& socket, io::Op op) const;
  [[nodiscard]] bool HasCompletions(const io::Descriptor& socket) const;
  [[nodiscard]] bool HasCompletions() const;
  void Perform(io::Descriptor& socket, io::Op op);
  [[nodiscard]] std::size_t Shorten(std::size_t size, std::uint64_t& count);

  std::unique_ptr<SimNetwork> own_network_;
  SimNetwork& network_;
  ProcessId process_ = kNoProcess;
  Random random_;
  std::vector<io::Descriptor*> descriptors_;  // Those that have had an operation, by number.
  std::size_t receive_buffers_ = SIZE_MAX;
  std::size_t buffers_left_ = 0;
  Instant last_read_time_ = network_.now();
  Instant horizon_ = network_.now();
  Instant deadline_ = Instant::max();
  Duration wall_jumps_{};
  bool woken_ = false;
  bool idle_ = false;  // The last Wait() found nothing to do.
};

}  // namespace culvert::test
