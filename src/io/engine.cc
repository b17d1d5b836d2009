#include "io/engine.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/unique_fd.h"
#include "io/epoll_engine.h"
#include "io/uring_engine.h"

namespace culvert::io {
namespace {

// The byte is there before the receive starts, so one turn should be enough.
constexpr int kProbeTurns = 10;
constexpr Duration kProbeTurnTime = std::chrono::milliseconds(100);

class Probe final : public Descriptor {
 public:
  explicit Probe(int fd) : Descriptor(fd) {}
  ~Probe() override = default;

  [[nodiscard]] int result() const { return result_; }

 private:
  void OnCompletion(Op /*op*/, int result, MutableBytes /*received*/) override { result_ = result; }

  int result_ = -ETIMEDOUT;
};

}  // namespace

Result<std::unique_ptr<Engine>> MakeEngine(EngineKind kind) {
  std::array<int, 2> pair{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair.data()) != 0) {
    return FailErrno("socketpair", errno);
  }
  const UniqueFd sender(pair[0]);
  UniqueFd receiver(pair[1]);
  if (write(sender.get(), "x", 1) != 1) return FailErrno("write", errno);

  Probe probe(receiver.get());
  Result<std::unique_ptr<Engine>> engine =
      kind == EngineKind::kIoUring ? MakeUringEngine() : MakeEpollEngine();
  if (!engine) return engine;
  (*engine)->Receive(probe, 1);
  for (int turn = 0; turn < kProbeTurns && probe.AnyInFlight(); ++turn) {
    List<Descriptor> ready;
    (*engine)->Wait(kProbeTurnTime, ready);
    if (!ready.empty()) (*engine)->Report(PopFront(ready));
  }
  if (probe.result() != 1) return FailErrno("a trial receive", -probe.result());
  (*engine)->Close(probe, /*reset=*/false);
  std::ignore = receiver.Release();
  return engine;
}

}  // namespace culvert::io
