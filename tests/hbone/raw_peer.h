// A session whose peer is the test itself, which writes raw frames and reads what is sent back.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/cursor.h"
#include "hbone/session.h"
#include "tests/support/sim_world.h"

namespace culvert::hbone::raw {

// RFC 9113, sections 6 and 7.
inline constexpr std::uint8_t kData = 0, kHeaders = 1, kPriority = 2, kReset = 3, kSettings = 4,
                              kPushPromise = 5, kPing = 6, kGoaway = 7, kWindowUpdate = 8,
                              kContinuation = 9;
inline constexpr std::uint8_t kAck = 1, kEndStream = 1, kEndHeaders = 4;
inline constexpr std::uint32_t kNoError = 0, kProtocolError = 1, kFrameSizeError = 6,
                               kRefusedStream = 7, kCancel = 8, kEnhanceYourCalm = 11;
inline constexpr std::string_view kPreface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

inline std::string Frame(std::uint8_t type, std::uint8_t flags, std::int32_t id,
                         std::string_view payload = {}) {
  return FrameHead(payload.size(), type, flags, id).append(payload);
}

inline std::string Number(std::uint32_t value) {
  std::string bytes;
  AppendNumber(bytes, value, 4);
  return bytes;
}

inline std::string Times(int count, std::string_view bytes) {
  std::string all;
  while (count-- > 0) all += bytes;
  return all;
}

using Fields = std::vector<std::pair<std::string, std::string>>;

// Short literals of HPACK, behind the update that empties the table.
inline std::string Headers(std::int32_t id, const Fields& fields, std::uint8_t flags = 0) {
  std::string block = " ";
  for (const auto& [name, value] : fields) {
    block.append(1, '\0').append(1, static_cast<char>(name.size())).append(name);
    block.append(1, static_cast<char>(value.size())).append(value);
  }
  return Frame(kHeaders, flags | kEndHeaders, id, block);
}

inline std::string Connect(std::int32_t id) {
  return Headers(id, {{":method", "CONNECT"}, {":authority", "10.0.0.2:80"}});
}

struct Reader final : io::Channel::Listener {
  explicit Reader(io::Handle<Stream> handle) : stream(std::move(handle)) {
    stream->Listen(*this);
    stream->Pace(io::Channel::kAnyAmount, 0);
  }
  void OnOpened() override { opened = true; }
  void OnData(MutableBytes data) override { received += AsText(data); }
  void OnEnd() override {}
  void OnWritable() override {}
  void OnFailed(const Failure& error) override { failure = error; }

  io::Handle<Stream> stream;
  std::string received;
  std::optional<Failure> failure;
  bool opened = false;
};

class Peer final : Session::Host, Account {
 public:
  // The numbers with which a frame's payload begins.
  struct Sent {
    std::uint8_t type = 0;
    std::uint32_t id = 0;
    std::uint32_t first = 0;
    std::uint32_t second = 0;
  };

  // The session has exchanged its settings. `server` is its role.
  explicit Peer(bool server, const PeerLimits& allowed = {})
      : server_(server), context_{world_.loop, {.limits = allowed}} {
    session.emplace(context_, host(), server, account());
    session->Start();
    Write(std::string(server ? kPreface : "") + Frame(kSettings, 0, 0));
    Write(Frame(kSettings, kAck, 0));
  }
  ~Peer() override {
    streams.clear();
    session.reset();
    world_.Run();
  }

  // In one read, and then the turn ends.
  void Write(std::string_view bytes) {
    const std::string writable(bytes);  // A listener may change what it is given.
    session->Receive(AsBytes(writable));
    EndTurn();
  }

  void EndTurn() {
    world_.Run();
    session->Advance();
    world_.Run();
  }

  // The session's next stream: 1, 3 and so on. A client's is left unanswered.
  Reader& Request() {
    if (server_) {
      Write(Connect(next_id_));
    } else {
      streams.push_back(std::make_unique<Reader>(session->Open({.authority = "10.0.0.2:80"})));
    }
    next_id_ += 2;
    EndTurn();
    return *streams.back();
  }

  Reader& Open() {
    Reader& reader = Request();
    if (!server_) Write(Headers(next_id_ - 2, {{":status", "200"}}));
    return reader;
  }

  // As a handover does.
  void MoveSession() {
    ASSERT_TRUE(session->Quiesced());
    const SessionState state = session->Export();
    session.emplace(context_, host(), server_, account(), Session::Origin::kImport);
    streams.clear();
    Result<std::vector<io::Handle<Stream>>> imported = session->Import(state);
    ASSERT_TRUE(imported);
    for (auto& stream : *imported) streams.push_back(std::make_unique<Reader>(std::move(stream)));
    session->Start();
    Write(state.unparsed);
  }

  [[nodiscard]] std::vector<Sent> SentOf(std::uint8_t type) const {
    std::vector<Sent> frames = sent_;
    std::erase_if(frames, [type](const Sent& frame) { return frame.type != type; });
    return frames;
  }

  [[nodiscard]] std::vector<std::uint32_t> GoawayCodes() const {
    std::vector<std::uint32_t> codes;
    for (const Sent& frame : SentOf(kGoaway)) codes.push_back(frame.second);
    return codes;
  }

  std::optional<Session> session;
  std::vector<std::unique_ptr<Reader>> streams;  // A server accepts every request.
  std::vector<Limit> limits;

 private:
  Session::Host& host() { return *this; }
  Account& account() { return *this; }

  void Send(Bytes head, Bytes /*payload*/) override {
    if (AsText(head) == kPreface) return;
    Cursor frame(head.subspan(5));
    sent_.push_back({.type = head[3],
                     .id = frame.TakeU32().value_or(0),
                     .first = frame.TakeU32().value_or(0),
                     .second = frame.TakeU32().value_or(0)});
  }
  void OnRequest(io::Handle<Stream> stream) override {
    stream->Accept({});
    streams.push_back(std::make_unique<Reader>(std::move(stream)));
  }
  [[nodiscard]] std::size_t TransportBacklog() const override { return 0; }
  [[nodiscard]] bool TransportCongested() const override { return false; }
  void Schedule() override {}
  [[nodiscard]] Failure DescribeTimeout() const override { return {}; }
  [[nodiscard]] const std::shared_ptr<const SpiffeId>& peer_identity() const override {
    return nobody_;
  }
  void OnLimit(Limit limit) override { limits.push_back(limit); }

  bool server_;
  test::World world_;
  Context context_;
  std::shared_ptr<const SpiffeId> nobody_;
  std::vector<Sent> sent_;
  std::int32_t next_id_ = 1;
};

}  // namespace culvert::hbone::raw
