// Sends to a sink as fast as it can. The clock stops when the sink has confirmed every byte.
#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/text.h"
#include "bench/load/modes.h"
#include "bench/load/poller.h"
#include "bench/load/sockets.h"
#include "bench/load/stopwatch.h"

namespace culvert::load {
namespace {

constexpr std::size_t kWriteBytes = 128 * kKiB;

struct BulkRun {
  Stopwatch stopwatch;
  std::size_t finished = 0;
  std::uint64_t bytes = 0;
};

class BulkSender final : public Pollee {
 public:
  BulkSender(Poller& poller, UniqueFd socket, BulkRun& run)
      : Pollee(poller, std::move(socket)), run_(&run) {
    Await(EPOLLOUT);
  }

 private:
  void OnReady(std::uint32_t /*events*/) override {
    if (sending_) return SendMore();
    const Transfer got = Receive(socket(), Scratch());
    if (got.failed()) Die("waiting for the sink: " + ErrnoText(got.error));
    receipt_ += AsText(Scratch().first(got.bytes));
    if (!got.ended()) return;
    if (receipt_ != std::to_string(sent_)) {
      Die(fmt::format("sent {} bytes, but the sink says \"{}\"", sent_, Printable(receipt_)));
    }
    run_->bytes += sent_;
    ++run_->finished;
    Retire();
  }

  void SendMore() {
    const Transfer sent = Send(socket(), Scratch().first(kWriteBytes));
    if (sent.failed()) Die("sending: " + ErrnoText(sent.error));
    sent_ += sent.bytes;
    if (!run_->stopwatch.expired(Now())) return;
    Must(shutdown(socket().get(), SHUT_WR), "shutdown");
    sending_ = false;
    Await(EPOLLIN);
  }

  BulkRun* run_;
  std::uint64_t sent_ = 0;
  std::string receipt_;
  bool sending_ = true;
};

}  // namespace

void RunBulkClient(const Options& options) {
  std::ranges::fill(Scratch(), 'x');  // Untouched memory is one shared page, too cheap to read.
  BulkRun run{.stopwatch = Stopwatch(options)};
  Poller poller;
  for (std::size_t i = 0; i < options.connections; ++i) {
    poller.Add<BulkSender>(StartConnecting(options.to), run);
  }
  poller.RunUntil([&] { return run.finished == options.connections; });
  run.stopwatch.Report(run.bytes);
}

}  // namespace culvert::load
