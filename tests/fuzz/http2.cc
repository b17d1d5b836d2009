// An HTTP/2 session in either role, between a peer that sends any frames and applications that do
// anything to their streams. nghttp2 is not instrumented, so the steps make the framing.
// The input is a byte of options, the seed of the slicing, and the steps. What consecutive steps of
// the peer send is one read, so anything can follow the frame for which the peer is refused.
#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "hbone/session.h"
#include "tests/fuzz/target.h"
#include "tests/support/sim_world.h"

namespace culvert::hbone {
namespace {

constexpr std::uint8_t kDataFrame = 0;
constexpr std::uint8_t kHeadersFrame = 1;
constexpr std::uint8_t kResetFrame = 3;
constexpr std::uint8_t kSettingsFrame = 4;
constexpr std::uint8_t kPingFrame = 6;
constexpr std::uint8_t kGoawayFrame = 7;
constexpr std::uint8_t kWindowUpdateFrame = 8;
constexpr std::uint8_t kEndStreamFlag = 0x1;
constexpr std::uint8_t kEndHeadersFlag = 0x4;
constexpr std::uint8_t kPaddedFlag = 0x8;
constexpr std::string_view kClientPreface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
constexpr std::size_t kMaxBytesPerFlow = 256 * kKiB;
constexpr std::size_t kMaxApplications = 255;
constexpr std::size_t kMaxReadBytes = 256 * kKiB;
constexpr int kMaxSteps = 400;
// A flood is a single byte, from a wide range, so that mutation often makes one.
constexpr std::uint8_t kFirstFloodStep = 0xe0;
// libFuzzer cannot tell 128 repetitions from more, so nothing would lead it to the real limits.
constexpr PeerLimits kSmallLimits{.streams = 4,
                                  .request_header_bytes = 256,
                                  .response_header_bytes = 256,
                                  .unread_bytes = 32 * kKiB,
                                  .pings = {.burst = 3},
                                  .settings = {.burst = 4},
                                  .empty_frames = {.burst = 3},
                                  .resets = {.burst = 3}};

// What the checks need to know of the peer.
struct PeerConduct {
  bool refused = false;
  bool being_read = false;
  bool sent_raw_bytes = false;  // From then on, payloads and windows are beyond prediction.
};

// One direction of a stream. Its first byte names it, so a checker needs no stream ids.
class Flow {
 public:
  [[nodiscard]] std::string Next(std::uint8_t name, std::size_t size) {
    std::string bytes(Text().substr(name + offset_, std::min(size, kMaxBytesPerFlow - offset_)));
    if (offset_ == 0 && !bytes.empty()) bytes.front() = static_cast<char>(name);
    offset_ += bytes.size();
    return bytes;
  }
  // Bytes arrive once, in order, and on their own stream.
  void Expect(Bytes bytes) {
    if (offset_ == 0 && !bytes.empty()) name_ = bytes.front();
    CULVERT_CHECK(AsText(bytes) == Next(name_, bytes.size()));
  }

  [[nodiscard]] std::uint8_t name() const { return name_; }
  [[nodiscard]] std::size_t size() const { return offset_; }

 private:
  static std::string_view Text() {
    static const std::string kText = test::Pattern(kMaxBytesPerFlow + 256);
    return kText;
  }

  std::size_t offset_ = 0;
  std::uint8_t name_ = 0;
};

struct Application final : io::Channel::Listener {
  explicit Application(const PeerConduct& conduct) : peer(conduct) {}

  void OnOpened() override {
    CULVERT_CHECK(!std::exchange(open, true) && !failed && stream->opening().response.successful());
  }
  void OnData(MutableBytes data) override {
    CULVERT_CHECK(open && !ended && !failed && !(peer.refused && peer.being_read));
    if (!peer.sent_raw_bytes) received.Expect(data);
    held += data.size();
    // A reader that stalls is given no more than a window.
    CULVERT_CHECK(held <= window_limit);
    if (reading) Read();
    if (on_data) std::exchange(on_data, nullptr)();
  }
  void OnEnd() override { CULVERT_CHECK(open && !std::exchange(ended, true) && !failed); }
  void OnWritable() override { CULVERT_CHECK(!failed); }
  void OnFailed(const Failure& error) override {
    CULVERT_CHECK(!std::exchange(failed, true));
    // Only a request that was never answered may be sent again.
    CULVERT_CHECK(error.retry != Retry::kOtherTunnel || !open);
    stream.reset();
  }

  void Read() {
    if (!stalled) held = 0;
    reading = true;
    stream->Pace(io::Channel::kAnyAmount, held);
  }

  const PeerConduct& peer;
  io::Handle<Stream> stream;
  std::function<void()> on_data;  // It usually runs inside nghttp2.
  Flow written;
  Flow received;
  std::size_t held = 0;
  std::size_t window_limit = 0;
  bool open = false;
  bool reading = false;
  bool stalled = false;
  bool finished = false;
  bool ended = false;
  bool failed = false;
};

struct StrictAccount final : Account {
  explicit StrictAccount(PeerConduct& conduct) : peer(conduct) {}

  void OnLimit(Limit limit) override {
    if (limit != Limit::kStreams && limit != Limit::kHeaderBytes) peer.refused = true;
  }

  void OnQueued(std::size_t before, std::size_t after) override {
    // Below zero, a count would be huge.
    CULVERT_CHECK(std::exchange(queued, after) == before && after < 1024 * kMiB);
  }

  [[nodiscard]] bool slowed() const override { return short_of_memory; }

  PeerConduct& peer;
  std::size_t queued = 0;
  bool short_of_memory = false;
};

// Plays the tunnel for the session.
class SessionRig final : Session::Host, io::Task {
 public:
  SessionRig(unsigned options, std::uint64_t seed)
      : server_((options & 1U) != 0),
        slicing_(seed),
        context_{world_.loop,
                 {.max_stream_window = 1U << (10 + (3 * ((options >> 1U) & 3U))),
                  .connection_window = (options & 8U) != 0 ? 1U << 24U : 1U << 16U,
                  .limits = (options & 16U) != 0 ? PeerLimits() : kSmallLimits}},
        session_(std::in_place, context_, static_cast<Session::Host&>(*this), server_, account_) {
    if (!server_) Open(false);
    session_->Start();
    if (server_) unread_ = kClientPreface;
  }

  void Step(fuzz::Input& input) {
    const std::uint8_t step = input.U8();
    if (step >= kFirstFloodStep) return Flood(step);
    switch (step) {
      case 'F':
        return AnyFrame(input, 1);
      case 'N':
        return AnyFrame(input, 5U * input.U8());
      case 'H':
        return Headers(input);
      case 'D':
        return Data(input);
      case 'B':
        for (unsigned n = input.U8(); n > 0; --n) Request(next_id_ += 2, 0, "");
        return;
      case 'M':
        account_.short_of_memory = !account_.short_of_memory;
        return;
      case 'X':
        conduct_.sent_raw_bytes = true;
        unread_ += AsText(input.Run());
        return;
      default:
        Deliver();
        if (!OwnStep(step, input)) world_.Run();
    }
  }

  // Every stream learns of the end, and all that was borrowed is given back.
  void Finish() {
    Deliver();
    world_.Run();
    session_.reset();
    world_.Run();
    for (Application& application : applications_) {
      CULVERT_CHECK(!application.stream || application.ended || !application.reading);
      application.stream.reset();
    }
    world_.Run();
    CULVERT_CHECK(account_.queued == 0);
  }

 private:
  // What our side may do at any moment, even from a listener. False if `step` names nothing.
  bool OwnStep(std::uint8_t step, fuzz::Input& input) {
    if (step >= 'a') {
      ApplicationStep(step, input);
      return true;
    }
    if (!session_) return false;
    switch (step) {
      case 'O':
        Open(input.Flag());
        break;
      case 'C':
        backlog_ = std::size_t{input.U8()} * 16 * kKiB;
        Schedule();
        break;
      case 'P':
        session_->Ping();
        break;
      case 'R':
        session_->Retire();
        break;
      case 'S':
        session_->StopListening();
        break;
      case 'G':
        session_->RefuseNewStreams();
        break;
      case 'K':
        session_->FailStreams(Failure::OfPeer(Reason::kUnreachable, "the tunnel was cut"),
                              /*replayable=*/true);
        break;
      default:
        return false;
    }
    return true;
  }

  void Deliver() {
    const std::string read = std::exchange(unread_, {});
    conduct_.being_read = true;
    for (std::string_view rest = read; !rest.empty() && session_;) {
      const std::size_t size =
          slicing_.Below(4) == 0 ? 1 + slicing_.Below(rest.size()) : rest.size();
      const std::string slice(rest.substr(0, size));
      rest.remove_prefix(size);
      session_->Receive(AsBytes(slice));
      Schedule();
    }
    if (conduct_.refused && session_) session_->Receive(AsBytes(RandomFrames()));
    conduct_.being_read = false;
  }

  // Coverage gives libFuzzer no reward for what follows a refusal, so something always does.
  std::string RandomFrames() {
    conduct_.sent_raw_bytes = true;
    const auto below = [this](unsigned bound) {
      return static_cast<std::uint8_t>(slicing_.Below(bound));
    };
    std::string frames;
    for (int i = 0; i < 4; ++i) {
      const std::uint8_t length = below(10);
      const std::uint8_t type = below(11);
      const std::uint8_t flags = below(64);
      frames += FrameHead(length, type, flags, below(4)) + test::Pattern(length, slicing_());
    }
    return frames;
  }

  void Frame(std::uint8_t type, std::uint8_t flags, std::uint32_t id, std::string_view payload) {
    std::string frame;
    const auto put = [&frame](std::size_t value, unsigned bytes) {
      while (bytes-- > 0) frame += static_cast<char>(value >> (8 * bytes));
    };
    put(payload.size(), 3);
    put(type, 1);
    put(flags, 1);
    put(id, 4);
    if (type == kWindowUpdateFrame && id == 0) {
      send_window_ += Cursor(AsBytes(payload)).TakeU32().value_or(0);
    }
    unread_.append(frame).append(payload);
    if (unread_.size() >= kMaxReadBytes) Deliver();
  }

  void AnyFrame(fuzz::Input& input, unsigned count) {
    const std::uint8_t type = input.U8();
    const std::uint8_t flags = input.U8();
    const std::uint8_t id = input.U8();
    const std::string_view payload = type == kDataFrame ? "" : AsText(input.Run());
    for (; count > 0; --count) Frame(type, flags, id, payload);
  }

  // One frame more than a rate limit allows at once. The real limit on resets would take too long.
  void Flood(unsigned choice) {
    static constexpr int kMostFrames = 2000;
    const auto repeat = [this](Rate rate, std::uint8_t type, std::uint32_t id, std::size_t size) {
      for (int i = 0; i <= std::min(rate.burst, kMostFrames); ++i) {
        Frame(type, 0, id, std::string(size, '\0'));
      }
    };
    const PeerLimits& limits = context_.settings.limits;
    const std::uint32_t stream = (choice & 4U) != 0 ? 3 : 1;
    switch (choice % 4) {
      case 0:
        return repeat(limits.pings, kPingFrame, 0, 8);
      case 1:
        return repeat(limits.settings, kSettingsFrame, 0, 0);
      case 2:
        return repeat(limits.empty_frames, kDataFrame, stream, 0);
      default:
        return repeat(limits.resets, kResetFrame, stream, 4);
    }
  }

  void Data(fuzz::Input& input) {
    const std::uint8_t flags = input.U8();
    const std::uint8_t id = input.U8();
    std::string payload = peer_flows_[id].Next(id, input.U16());
    if ((flags & kPaddedFlag) != 0) {
      const std::uint8_t padding = input.U8();
      payload = static_cast<char>(padding) + payload + std::string(padding, '\0');
    }
    Frame(kDataFrame, flags, id, payload);
  }

  // A literal field of HPACK (RFC 7541, section 6.2.2).
  static std::string Field(std::string_view name, std::string_view value) {
    std::string field(1, '\0');
    for (const std::string_view text : {name, value}) {
      field += static_cast<char>(std::min<std::size_t>(text.size(), 127));
      if (text.size() >= 127) {
        std::size_t rest = text.size() - 127;
        for (; rest >= 128; rest /= 128) field += static_cast<char>(128 + (rest % 128));
        field += static_cast<char>(rest);
      }
      field += text;
    }
    return field;
  }

  // Our SETTINGS turn the table off, which the first block after their acknowledgement must echo.
  void Block(std::uint32_t id, std::uint8_t flags, const std::string& fields) {
    constexpr char kTableSizeZero = 0x20;
    Frame(kHeadersFrame, flags ^ kEndHeadersFlag, id, kTableSizeZero + fields);
  }

  void Request(std::uint32_t id, std::uint8_t flags, const std::string& more) {
    Block(id, flags, Field(":method", "CONNECT") + Field(":authority", "10.0.0.2:80") + more);
  }

  // A request, or a response, with one more field that may be long.
  void Headers(fuzz::Input& input) {
    const std::uint8_t flags = input.U8();
    const std::uint8_t id = input.U8();
    const std::string name(AsText(input.Run()));
    const std::string more = name.empty() ? "" : Field(name, std::string(input.U16(), 'v'));
    if (server_) return Request(id, flags, more);
    Block(id, flags, Field(":status", std::to_string(input.U16())) + more);
  }

  void Adopt(io::Handle<Stream> stream) {
    Application& application = applications_.emplace_back(conduct_);
    application.window_limit =
        std::max<std::size_t>(context_.settings.max_stream_window, kFirstWindowBytes);
    application.stream = std::move(stream);
    application.stream->Listen(application);
  }

  void Open(bool widened) {
    if (server_ || applications_.size() == kMaxApplications || !session_->HasRoom(100)) return;
    Adopt(session_->Open({.authority = "10.0.0.2:80"}));
    if (widened) applications_.back().stream->WidenWindow();
  }

  void ApplicationStep(std::uint8_t step, fuzz::Input& input) {
    const std::uint8_t index = input.U8();
    if (index >= applications_.size() || !applications_[index].stream) return;
    Application& application = applications_[index];
    Stream& stream = *application.stream;
    if (step == 'x') return application.stream.reset();
    if (step == 'e') {
      application.on_data = [this, later = input.Take(4)] {
        fuzz::Input reaction(later);
        OwnStep(reaction.U8(), reaction);
      };
      return;
    }
    if (step == 'y') return stream.ResetOnRelease();
    if (!application.open) {
      if (!server_) return;
      application.open = step != 'n';
      if (application.open) return stream.Accept("baggage");
      stream.Refuse(403, "refused");
      return application.stream.reset();
    }
    if (step == 'r' || step == 's') {
      application.stalled = step == 's';
      return application.Read();
    }
    if (application.finished) return;
    application.finished = step == 'f';
    if (application.finished) return stream.Finish();
    static_cast<void>(stream.Room());
    stream.Write(AsBytes(application.written.Next(index, input.U16())));
  }

  // DATA keeps to the connection's window, and a stream ends only after all that was written.
  void Send(Bytes head, Bytes payload) override {
    if (AsText(head) == kClientPreface) return;
    Cursor frame(head);
    const std::size_t length = frame.TakeU24().value();
    const std::uint8_t type = frame.TakeU8().value();
    const std::uint8_t flags = frame.TakeU8().value();
    const std::uint32_t id = frame.TakeU32().value();
    CULVERT_CHECK(length == frame.rest().size() + payload.size());
    CULVERT_CHECK(std::exchange(sent_any_, true) || type == kSettingsFrame);
    if (type == kGoawayFrame && frame.Take(4) && frame.TakeU32() != 0U) conduct_.refused = true;
    if (type != kDataFrame) return;
    CULVERT_CHECK(length <= Session::kMaxPayloadBytes);
    CULVERT_CHECK(length <= send_window_ || conduct_.sent_raw_bytes);
    CULVERT_CHECK(length > 0 || (flags & kEndStreamFlag) != 0);
    send_window_ -= length;
    Flow& flow = sent_flows_[id];
    flow.Expect(payload);
    if ((flags & kEndStreamFlag) == 0 || flow.size() == 0) return;
    const Application& writer = applications_.at(flow.name());
    CULVERT_CHECK(writer.finished && writer.written.size() == flow.size());
  }

  void OnRequest(io::Handle<Stream> stream) override {
    CULVERT_CHECK(server_ && !conduct_.refused);
    CULVERT_CHECK(stream->opening().header_bytes <= context_.settings.limits.request_header_bytes);
    if (applications_.size() < kMaxApplications) Adopt(std::move(stream));
  }

  void RunTask() override {
    if (!session_) return;
    session_->Advance();
    CULVERT_CHECK(!server_ || session_->stream_count() <= context_.settings.limits.streams);
    CULVERT_CHECK(!conduct_.refused || session_->failure() || session_->Over());
    if (!session_->failure() && !session_->Over()) return;
    session_->FailStreams(Failure::OfPeer(Reason::kProtocol, "the tunnel has ended"),
                          /*replayable=*/true);
    session_.reset();
  }

  [[nodiscard]] std::size_t TransportBacklog() const override { return backlog_; }
  [[nodiscard]] bool TransportCongested() const override { return backlog_ >= 192 * kKiB; }
  void Schedule() override { world_.loop.Defer(*this); }
  [[nodiscard]] Failure DescribeTimeout() const override {
    return Failure::OfPeer(Reason::kTimeout, "timed out");
  }
  [[nodiscard]] const std::shared_ptr<const SpiffeId>& peer_identity() const override {
    return peer_;
  }

  bool server_;
  Random slicing_;
  test::World world_;
  Context context_;
  PeerConduct conduct_;
  StrictAccount account_{conduct_};
  std::shared_ptr<const SpiffeId> peer_;
  std::deque<Application> applications_;
  std::map<std::uint32_t, Flow> peer_flows_;
  std::map<std::uint32_t, Flow> sent_flows_;
  std::string unread_;  // What the peer has sent since the last read.
  std::size_t send_window_ = kFirstWindowBytes;
  std::size_t backlog_ = 0;
  std::uint32_t next_id_ = 255;  // Above those that a step can name.
  bool sent_any_ = false;
  std::optional<Session> session_;
};

void FuzzHttp2(fuzz::Input& input) {
  const unsigned options = input.U8();
  SessionRig rig(options, input.U8());
  for (int step = 0; step < kMaxSteps && !input.empty(); ++step) rig.Step(input);
  rig.Finish();
}

const fuzz::Registration kHttp2Target("http2", FuzzHttp2);

}  // namespace
}  // namespace culvert::hbone
