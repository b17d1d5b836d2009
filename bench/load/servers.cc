// The applications at the far end. Their answers are small, so one that does not fit in the
// socket's buffer ends the connection, which the client then reports.
#include <sys/epoll.h>

#include <string>

#include "bench/load/modes.h"
#include "bench/load/poller.h"
#include "bench/load/sockets.h"

namespace culvert::load {
namespace {

class Served : public Pollee {
 public:
  Served(Poller& poller, UniqueFd socket) : Pollee(poller, std::move(socket)) { Await(EPOLLIN); }

 protected:
  void Answer(Bytes bytes) {
    if (Send(socket(), bytes).bytes != bytes.size()) Retire();
  }

 private:
  virtual void OnData(Bytes data) = 0;
  virtual void OnEnd() {}

  void OnReady(std::uint32_t /*events*/) final {
    const Transfer got = Receive(socket(), Scratch());
    if (got.bytes > 0) OnData(Scratch().first(got.bytes));
    if (got.ended()) OnEnd();
    if (got.ended() || got.failed()) Retire();
  }
};

class Echo final : public Served {
 public:
  using Served::Served;

 private:
  void OnData(Bytes data) override { Answer(data); }
};

class Sink final : public Served {
 public:
  using Served::Served;

 private:
  void OnData(Bytes data) override { total_ += data.size(); }
  void OnEnd() override { Answer(AsBytes(std::to_string(total_))); }

  std::uint64_t total_ = 0;
};

// Answers each request, which must have no body, with 1 KiB.
class Http final : public Served {
 public:
  using Served::Served;

 private:
  void OnData(Bytes data) override {
    static const std::string kResponse =
        "HTTP/1.1 200 OK\r\nContent-Length: 1024\r\n\r\n" + std::string(kKiB, 'x');
    constexpr std::uint32_t kEndOfHeaders = 0x0d0a0d0a;
    for (const std::uint8_t byte : data) {
      last_four_ = (last_four_ << 8U) | byte;
      if (last_four_ == kEndOfHeaders) Answer(AsBytes(kResponse));
    }
  }

  std::uint32_t last_four_ = 0;
};

template <typename Application>
void ServeWith(const Options& options) {
  Poller poller;
  poller.Serve(options.listen, [&](UniqueFd fd) { poller.Add<Application>(std::move(fd)); });
}

}  // namespace

void RunEchoServer(const Options& options) { ServeWith<Echo>(options); }
void RunSinkServer(const Options& options) { ServeWith<Sink>(options); }
void RunHttpServer(const Options& options) { ServeWith<Http>(options); }

}  // namespace culvert::load
