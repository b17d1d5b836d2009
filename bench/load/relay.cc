// A plain TCP relay: what a proxy costs with no cryptography and no multiplexing.
#include <sys/epoll.h>
#include <sys/socket.h>

#include <vector>

#include "bench/load/modes.h"
#include "bench/load/poller.h"
#include "bench/load/sockets.h"

namespace culvert::load {
namespace {

class RelayEnd final : public Pollee {
 public:
  using Pollee::Pollee;

  // Either may still be connecting: a send then waits, as for a full buffer.
  static void Join(RelayEnd& one, RelayEnd& other) {
    one.other_ = &other;
    other.other_ = &one;
    one.Rearm();
    other.Rearm();
  }

 private:
  void OnReady(std::uint32_t events) override {
    bool healthy = unsent_.empty() || SendUnsent();
    if (healthy && events != EPOLLOUT && MayRead()) healthy = Forward();
    if (!healthy || (ended_ && other_->ended_)) {
      Retire();
      other_->Retire();
    }
    Rearm();
    other_->Rearm();
  }

  [[nodiscard]] bool MayRead() const { return !ended_ && other_->unsent_.empty(); }
  void Rearm() { Await((MayRead() ? EPOLLIN : 0U) | (unsent_.empty() ? 0U : EPOLLOUT)); }

  bool Forward() {
    const Transfer got = Receive(socket(), Scratch());
    if (got.ended()) {
      ended_ = true;
      // Closing, which comes next if both have ended, says the same.
      return other_->ended_ || shutdown(other_->socket().get(), SHUT_WR) == 0;
    }
    if (got.bytes == 0) return !got.failed();
    const Bytes data = Scratch().first(got.bytes);
    const Transfer sent = Send(other_->socket(), data);
    const Bytes rest = data.subspan(sent.bytes);
    other_->kept_.assign(rest.begin(), rest.end());
    other_->unsent_ = other_->kept_;
    return !sent.failed();
  }

  bool SendUnsent() {
    const Transfer sent = Send(socket(), unsent_);
    unsent_ = unsent_.subspan(sent.bytes);
    return !sent.failed();
  }

  RelayEnd* other_ = nullptr;
  std::vector<std::uint8_t> kept_;  // What did not fit in this socket.
  Bytes unsent_;                    // The end of `kept_`.
  bool ended_ = false;              // This socket's peer has finished sending.
};

}  // namespace

void RunRelay(const Options& options) {
  Poller poller;
  poller.Serve(options.listen, [&](UniqueFd accepted) {
    RelayEnd::Join(poller.Add<RelayEnd>(std::move(accepted)),
                   poller.Add<RelayEnd>(StartConnecting(options.to)));
  });
}

}  // namespace culvert::load
