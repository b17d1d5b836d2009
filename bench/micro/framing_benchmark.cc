// HTTP/2 framing alone: one session writes to a stream and another reads it, with no TLS.
#include <benchmark/benchmark.h>

#include <memory>
#include <string>
#include <utility>

#include "hbone/session.h"

namespace culvert::hbone {
namespace {

class FramingPeer final : public Session::Host, public io::Channel::Listener {
 public:
  FramingPeer(Context& context, bool server) : session_(context, *this, server) {
    if (!server) Hold(session_.Open({.authority = "10.0.0.2:80"}));
    session_.Start();
  }
  ~FramingPeer() override = default;

  void FlushTo(FramingPeer& other) {
    session_.Advance();
    other.session_.Receive(AsBytes(wire_));
    wire_.clear();
  }
  [[nodiscard]] Stream& stream() const { return *stream_; }
  [[nodiscard]] std::size_t received() const { return received_; }

 private:
  void Hold(io::Handle<Stream> stream) {
    stream_ = std::move(stream);
    stream_->Listen(*this);
  }

  void Send(Bytes head, Bytes payload) override {
    wire_.append(AsText(head)).append(AsText(payload));
  }
  [[nodiscard]] std::size_t TransportBacklog() const override { return 0; }
  [[nodiscard]] bool TransportCongested() const override { return false; }
  void Schedule() override {}
  void OnRequest(io::Handle<Stream> stream) override {
    Hold(std::move(stream));
    stream_->Accept("");
    stream_->Pace(io::Channel::kAnyAmount, 0);
  }
  [[nodiscard]] Failure DescribeTimeout() const override { return {}; }
  [[nodiscard]] const std::shared_ptr<const SpiffeId>& peer_identity() const override {
    return nobody_;
  }

  void OnData(MutableBytes data) override {
    received_ += data.size();
    stream_->Pace(io::Channel::kAnyAmount, 0);
  }
  void OnEnd() override {}
  void OnWritable() override {}
  void OnFailed(const Failure& /*error*/) override {}

  std::shared_ptr<const SpiffeId> nobody_;
  std::string wire_;
  std::size_t received_ = 0;
  Session session_;
  io::Handle<Stream> stream_;
};

void FrameAndParse(benchmark::State& state) {
  io::Loop loop(io::MakeEngine(io::EngineKind::kEpoll).value());
  Context context{loop, {}};
  FramingPeer client(context, /*server=*/false);
  FramingPeer server(context, /*server=*/true);
  client.FlushTo(server);
  loop.RunOnce();
  server.FlushTo(client);

  const std::string payload(static_cast<std::size_t>(state.range(0)), 'x');
  for ([[maybe_unused]] auto iteration : state) {
    client.stream().Write(AsBytes(payload));
    client.FlushTo(server);
    server.FlushTo(client);
  }
  if (client.stream().Backlog() > 0) state.SkipWithError("the stream stalled");
  state.SetBytesProcessed(static_cast<std::int64_t>(server.received()));
}
BENCHMARK(FrameAndParse)->Arg(128)->Arg(Session::kMaxPayloadBytes);

}  // namespace
}  // namespace culvert::hbone
