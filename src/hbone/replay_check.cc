#include "hbone/replay_check.h"

#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <iterator>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "hbone/session.h"
#include "io/engine.h"

namespace culvert::hbone {
namespace {

// The window is small, so that a few KiB spend it and need it renewed.
constexpr std::uint32_t kTrialWindowBytes = 1 * kKiB;
constexpr std::size_t kTrialMessageBytes = 1500;
// A working library has nothing more to send within ten rounds.
constexpr int kMaxTrialRounds = 100;

// This plays the application at one end of a stream.
struct TrialStream final : io::Channel::Listener {
  void Attach(io::Handle<Stream> handle) {
    stream = std::move(handle);
    stream->Listen(*this);
    Read();
  }
  void Read() const { stream->Pace(io::Channel::kAnyAmount, stalled ? received : 0); }
  void Write() {
    if (finished) return;
    stream->Write(AsBytes(std::string(kTrialMessageBytes, 'x')));
    written += kTrialMessageBytes;
  }
  void Finish() {
    finished = true;
    stream->Finish();
  }

  void OnOpened() override {}
  void OnData(MutableBytes data) override {
    received += data.size();
    Read();
  }
  void OnEnd() override { ended = true; }
  void OnWritable() override {}
  void OnFailed(const Failure& /*failure*/) override { failed = true; }

  io::Handle<Stream> stream;
  std::size_t written = 0;
  std::size_t received = 0;
  bool stalled = true;
  bool finished = false;
  bool ended = false;
  bool failed = false;
};

class TrialEnd final : public Session::Host {
 public:
  TrialEnd(Context& context, bool server) : context_(context), server_(server) {
    session_ = std::make_unique<Session>(context, *this, server);
    session_->Start();
  }

  void Open() { streams.emplace_back().Attach(session_->Open({.authority = "trial:1"})); }

  // Returns whether there was anything to send.
  bool SendTo(TrialEnd& other) {
    session_->Advance();
    std::string bytes = std::exchange(unsent_, {});
    other.session_->Receive(AsBytes(bytes));
    return !bytes.empty();
  }

  // The applications at this end also stop stalling.
  Result<> Move() {
    if (!session_->Quiesced()) return Fail("a session does not come to rest");
    const SessionState state = session_->Export();
    session_ = std::make_unique<Session>(context_, *this, server_, Account::None(),
                                         Session::Origin::kImport);
    Result<std::vector<io::Handle<Stream>>> imported = session_->Import(state);
    if (!imported) return std::unexpected(imported.error());
    if (imported->size() != streams.size()) return Fail("a session has the wrong streams");
    auto handle = imported->begin();
    for (TrialStream& stream : streams) {
      stream.stalled = false;
      stream.Attach(std::move(*handle++));
    }
    session_->Start();
    return {};
  }

  std::list<TrialStream> streams;

 private:
  void Send(Bytes head, Bytes payload) override {
    unsent_.append(AsText(head)).append(AsText(payload));
  }
  void OnRequest(io::Handle<Stream> stream) override {
    stream->Accept({});
    streams.emplace_back().Attach(std::move(stream));
  }
  [[nodiscard]] std::size_t TransportBacklog() const override { return 0; }
  [[nodiscard]] bool TransportCongested() const override { return false; }
  void Schedule() override {}
  [[nodiscard]] Failure DescribeTimeout() const override { return {}; }
  [[nodiscard]] const std::shared_ptr<const SpiffeId>& peer_identity() const override {
    return nobody_;
  }

  Context& context_;
  bool server_;
  std::string unsent_;
  std::shared_ptr<const SpiffeId> nobody_;
  std::unique_ptr<Session> session_;
};

// The message keeps the loop from waiting.
void RunDeferredTasks(io::Loop& loop) {
  loop.Post([] {});
  loop.RunOnce();
}

class ReplayTrial {
 public:
  explicit ReplayTrial(io::Loop& loop) : context_{loop, {.max_stream_window = kTrialWindowBytes}} {}

  Result<> Run() {
    if (Result<> prepared = Prepare(); !prepared) return prepared;
    for (TrialEnd* end : {&client_, &server_}) {
      if (Result<> moved = end->Move(); !moved) return moved;
    }
    client_.Open();
    Exchange();
    if (!AllStreamsWork()) return Fail("a rebuilt session cannot open a stream");
    for (TrialEnd* end : {&client_, &server_}) {
      end->streams.back().stalled = false;
      for (TrialStream& stream : end->streams) {
        stream.Write();
        stream.Finish();
      }
    }
    Exchange();
    const auto complete = [](const TrialStream& a, const TrialStream& b) {
      return a.received == b.written && b.received == a.written && a.ended && b.ended;
    };
    if (AllStreamsWork() && std::ranges::equal(client_.streams, server_.streams, complete))
      return {};
    return Fail("a rebuilt session loses data");
  }

 private:
  // It leaves a stream that each end has half-closed, one whose windows are both spent, and closed
  // ids below and above them.
  Result<> Prepare() {
    constexpr int kStreams = 5;
    for (int i = 0; i < kStreams; ++i) client_.Open();
    Exchange();
    if (!AllStreamsWork()) return Fail("a session cannot open a stream");
    for (TrialEnd* end : {&client_, &server_}) {
      end->streams.pop_front();
      end->streams.pop_back();
      end->streams.back().Write();
    }
    client_.streams.front().Finish();
    std::next(server_.streams.begin())->Finish();
    Exchange();
    return {};
  }

  void Exchange() {
    for (int round = 0; round < kMaxTrialRounds; ++round) {
      RunDeferredTasks(context_.loop);
      const bool client_sent = client_.SendTo(server_);
      if (!server_.SendTo(client_) && !client_sent) return;
    }
  }

  [[nodiscard]] bool AllStreamsWork() const {
    const auto works = [](const TrialStream& end) { return end.stream->open() && !end.failed; };
    return client_.streams.size() == server_.streams.size() &&
           std::ranges::all_of(client_.streams, works) &&
           std::ranges::all_of(server_.streams, works);
  }

  Context context_;
  TrialEnd client_{context_, /*server=*/false};
  TrialEnd server_{context_, /*server=*/true};
};

}  // namespace

Result<std::string> CheckReplay() {
  std::string library = fmt::format("nghttp2 {}", nghttp2_version(0)->version_str);
  Result<std::unique_ptr<io::Engine>> engine = io::MakeEngine(io::EngineKind::kEpoll);
  if (!engine) return FailWith(fmt::format("cannot test {}", library), engine.error());
  io::Loop loop(std::move(*engine));
  const Result<> outcome = ReplayTrial(loop).Run();
  RunDeferredTasks(loop);  // Streams free themselves from the loop.
  if (!outcome) return FailWith(library + " is unfit for handovers", outcome.error());
  return library;
}

}  // namespace culvert::hbone
