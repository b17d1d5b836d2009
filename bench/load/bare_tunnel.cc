// The limit that a mesh proxy can approach: streams multiplexed on one socket in AES-256-GCM, on
// culvert's own engine and records, with no handshake, flow control, policy, telemetry or namespace
// switch. Its keys are constants, so it protects nothing.
//
// A frame is a header and its data, and never spans records. A new stream id opens a stream, and
// a frame with no data ends one direction. The client must speak first.
#include <endian.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/cursor.h"
#include "bench/load/modes.h"
#include "bench/load/sockets.h"
#include "io/acceptor.h"
#include "io/socket.h"
#include "tls/record/reader.h"
#include "tls/record/writer.h"

namespace culvert::load {
namespace {

constexpr std::size_t kFrameHeaderBytes = 6;  // A stream id of 32 bits and a length of 16.
constexpr std::size_t kApplicationReadBytes = 128 * kKiB;

template <typename T>
T OrDie(Result<T> result) {
  if (!result) Die(result.error().message);
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

tls::TrafficKey ConstantKey(bool towards_exit, tls::TrafficKey::Use use) {
  tls::KeyState state;
  state.secret.bytes.fill(towards_exit ? 1 : 2);
  return OrDie(tls::TrafficKey::Make(state, use));
}

class BareTunnel final : io::Channel::Listener, io::Task, tls::Output {
 public:
  // The exit has a `target`, which it dials for each new stream.
  BareTunnel(io::Loop& loop, io::Handle<io::Socket> socket, std::optional<SocketAddress> target)
      : loop_(&loop),
        socket_(std::move(socket)),
        target_(target),
        reader_(ConstantKey(target.has_value(), tls::TrafficKey::Use::kDecrypt),
                tls::RecordReader::Side::kServer),
        writer_(ConstantKey(!target.has_value(), tls::TrafficKey::Use::kEncrypt), *this) {
    socket_->Listen(*this);
    ReadOn();
  }

  void Carry(UniqueFd accepted) {
    AddStream(++last_id_, io::Socket::Adopt(*loop_, std::move(accepted)));
  }

 private:
  struct Stream final : io::Channel::Listener {
    Stream(BareTunnel& owner, std::uint32_t stream_id, io::Handle<io::Socket> application)
        : tunnel(&owner), id(stream_id), socket(std::move(application)) {}

    void OnData(MutableBytes data) override {
      tunnel->SendFrames(id, data);
      tunnel->ReadOn(*this);
    }
    void OnEnd() override {
      ended = true;
      tunnel->SendFrames(id, {});
      OnWritable();
    }
    void OnWritable() override {
      if (socket->Room() > 0) tunnel->Unblock(id);
      if (ended && socket->Finished()) tunnel->Remove(id);
    }
    void OnFailed(const Failure& /*error*/) override {
      if (!ended) tunnel->SendFrames(id, {});
      tunnel->Remove(id);
    }

    BareTunnel* tunnel;
    std::uint32_t id;
    io::Handle<io::Socket> socket;
    bool ended = false;
  };

  void AddStream(std::uint32_t id, io::Handle<io::Socket> application) {
    Stream& stream = streams_.try_emplace(id, *this, id, std::move(application)).first->second;
    stream.socket->Listen(stream);
    ReadOn(stream);
  }
  void Remove(std::uint32_t id) {
    Unblock(id);
    streams_.erase(id);
  }

  // In place of flow control, whoever writes to a full socket stops reading.
  void ReadOn(Stream& stream) {
    if (socket_->Room() == 0) return paused_.push_back(stream.id);
    stream.socket->Pace(kApplicationReadBytes, 0);
  }
  void ReadOn() { socket_->Pace(blocked_by_ ? 0 : io::Channel::kAnyAmount, 0); }
  void Unblock(std::uint32_t id) {
    if (blocked_by_ != id) return;
    blocked_by_.reset();
    ReadOn();
  }
  void OnWritable() override {
    if (socket_->Room() == 0) return;
    for (const std::uint32_t id : std::exchange(paused_, {})) {
      if (const auto found = streams_.find(id); found != streams_.end()) ReadOn(found->second);
    }
  }

  // Full records are encrypted from `data` itself. The rest waits for the end of the turn.
  void SendFrames(std::uint32_t id, Bytes data) {
    for (bool more = true; more; more = !data.empty()) {
      if (buffered_.size() + kFrameHeaderBytes >= tls::kMaxPlaintextBytes) Encrypt({});
      const std::size_t room = tls::kMaxPlaintextBytes - buffered_.size() - kFrameHeaderBytes;
      const Bytes piece = data.first(std::min(data.size(), room));
      data = data.subspan(piece.size());
      buffered_.Append(std::bit_cast<std::array<std::uint8_t, 4>>(htobe32(id)));
      buffered_.Append(std::bit_cast<std::array<std::uint8_t, 2>>(
          htobe16(static_cast<std::uint16_t>(piece.size()))));
      piece.size() == room ? Encrypt(piece) : buffered_.Append(piece);
    }
    loop_->Defer(*this);
  }
  void Encrypt(Bytes tail) {
    OrDie(writer_.WriteData(buffered_.bytes(), tail));
    buffered_.Release();
  }
  void RunTask() override {
    if (!buffered_.empty()) Encrypt({});
  }
  MutableBytes Reserve(std::size_t min_bytes) override { return socket_->Reserve(min_bytes); }
  void Commit(std::size_t bytes) override { socket_->Commit(bytes); }

  void OnData(MutableBytes data) override {
    for (tls::Event event = OrDie(reader_.Read(data)); !event.plaintext.empty();
         event = OrDie(reader_.Read(data))) {
      for (Cursor frames(event.plaintext); !frames.rest().empty();) {
        const std::optional<std::uint32_t> id = frames.TakeU32();
        const std::optional<std::uint16_t> size = frames.TakeU16();
        const std::optional<Bytes> piece = size ? frames.Take(*size) : std::nullopt;
        if (!id || !piece) Die("a malformed frame");
        OnFrame(*id, *piece);
      }
    }
    ReadOn();
  }
  void OnFrame(std::uint32_t id, Bytes piece) {
    while (target_ && last_id_ < id) {  // Streams need not speak in the order of their ids.
      AddStream(++last_id_, io::Socket::Dial(*loop_, OpenSocket(*target_), *target_));
    }
    const auto found = streams_.find(id);
    if (found == streams_.end()) return;
    io::Socket& application = *found->second.socket;
    if (piece.empty()) return application.Finish();
    application.Write(piece);
    if (application.Room() == 0) blocked_by_ = id;
  }
  void OnEnd() override { Die("the tunnel was closed"); }
  void OnFailed(const Failure& error) override { Die("the tunnel failed: " + error.message); }

  io::Loop* loop_;
  io::Handle<io::Socket> socket_;
  std::optional<SocketAddress> target_;
  tls::RecordReader reader_;
  tls::RecordWriter writer_;
  tls::RecordBuffer buffered_;
  std::unordered_map<std::uint32_t, Stream> streams_;
  std::vector<std::uint32_t> paused_;
  std::optional<std::uint32_t> blocked_by_;
  std::uint32_t last_id_ = 0;
};

std::unique_ptr<io::Engine> BestEngine() {
  Result<std::unique_ptr<io::Engine>> engine = io::MakeEngine(io::EngineKind::kIoUring);
  return engine ? *std::move(engine) : OrDie(io::MakeEngine(io::EngineKind::kEpoll));
}

}  // namespace

void RunTunnelEntry(const Options& options) {
  io::Loop loop(BestEngine());
  BareTunnel tunnel(loop, io::Socket::Dial(loop, OpenSocket(options.to), options.to), std::nullopt);
  io::Acceptor acceptor(
      loop, ListenOn(options.listen),
      [&](UniqueFd accepted, const SocketAddress& /*peer*/) { tunnel.Carry(std::move(accepted)); });
  while (true) loop.RunOnce();
}

void RunTunnelExit(const Options& options) {
  io::Loop loop(BestEngine());
  std::optional<BareTunnel> tunnel;
  io::Acceptor acceptor(
      loop, ListenOn(options.listen), [&](UniqueFd accepted, const SocketAddress& /*peer*/) {
        if (!tunnel) tunnel.emplace(loop, io::Socket::Adopt(loop, std::move(accepted)), options.to);
      });
  while (true) loop.RunOnce();
}

}  // namespace culvert::load
