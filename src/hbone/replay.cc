#include "hbone/replay.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "hbone/frame_gate.h"
#include "hbone/settings.h"

namespace culvert::hbone {
namespace {

// Windows are spent by frames without content, 16 KiB at a time, at about 10 ms for each GiB.
constexpr std::int64_t kMaxSpentBytes = 64LL * 1024 * kMiB;

// These header blocks are in HPACK. Each starts by setting the table's size to 0, as the peer's
// first block may have.
constexpr std::string_view kRequestBlock =
    "\x20\x02\x07"
    "CONNECT"
    "\x01\x01"
    "x";
constexpr std::string_view kResponseBlock = "\x20\x88";

std::string WindowUpdateFrame(std::int32_t id, std::int64_t increment) {
  if (increment <= 0) return {};
  std::string frame = FrameHead(4, NGHTTP2_WINDOW_UPDATE, NGHTTP2_FLAG_NONE, id);
  AppendNumber(frame, static_cast<std::uint64_t>(increment), 4);
  return frame;
}

nghttp2_nv StaticField(std::string_view name, std::string_view value) {
  // NOLINTNEXTLINE(*-const-cast): nghttp2 only copies them.
  const auto bytes = [](auto text) { return const_cast<std::uint8_t*>(AsBytes(text).data()); };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

// Returns how far a stream's send window is below the peer's initial one, or a negative number if
// it is above.
std::int64_t SendDebt(const SessionState& state, const StreamState& stream) {
  return std::int64_t{InitialWindowOf(state.peer_settings)} - stream.send_window;
}

Result<> CheckRanges(const SessionState& state) {
  const std::uint32_t highest = state.highest_stream_id;
  if (highest > kMaxWindowBytes || (highest != 0 && highest % 2 == 0)) {
    return Fail("{} is no client's stream id", highest);
  }
  if (std::max({state.send_window, state.receive_window, InitialWindowOf(state.peer_settings)}) >
      kMaxWindowBytes) {
    return Fail("a window is too large");
  }
  std::uint32_t previous = 0;
  std::int64_t spent = 0;
  for (const StreamState& stream : state.streams) {
    if (stream.id <= previous || stream.id > highest || stream.id % 2 == 0) {
      return Fail("stream {} is out of order", stream.id);
    }
    previous = stream.id;
    if (stream.receive_window_size > kMaxWindowBytes || SendDebt(state, stream) > kMaxWindowBytes ||
        stream.receive_window > stream.receive_window_size) {
      return Fail("a window of stream {} is out of range", stream.id);
    }
    if (stream.end_sent && (!stream.finish_asked || !stream.unsent.empty())) {
      return Fail("stream {} has ended too early", stream.id);
    }
    spent += std::max<std::int64_t>(SendDebt(state, stream), 0);
    spent += stream.receive_window_size - stream.receive_window;
  }
  if (spent > kMaxSpentBytes) return Fail("{} bytes of its windows are in use", spent);
  return {};
}

// After the first failure, every step does nothing.
class Replayer {
 public:
  Replayer(nghttp2_session& session, const SessionState& state)
      : session_(&session),
        state_(state),
        server_(nghttp2_session_check_server_session(&session) != 0) {}

  Result<std::string> Run(std::uint32_t connection_window) {
    Begin(connection_window);
    for (const StreamState& stream : state_.streams) OpenAndSpend(stream);
    // Late frames for a stream that was never opened would be fatal, and a client would reuse ids.
    const auto highest = static_cast<std::int32_t>(state_.highest_stream_id);
    const bool highest_closed =
        highest != 0 && (state_.streams.empty() || IdOf(state_.streams.back()) != highest);
    if (highest_closed) Open(highest);
    SetConnectionSendWindow(highest);
    if (highest_closed) Do(nghttp2_submit_rst_stream(session_, 0, highest, NGHTTP2_CANCEL));
    for (const StreamState& stream : state_.streams) EndDirections(stream);
    Finish();
    std::string owed = OpenConnectionWindow();
    Verify();
    if (failure_) return std::unexpected(*failure_);
    return owed;
  }

 private:
  static std::int32_t IdOf(const StreamState& stream) {
    return static_cast<std::int32_t>(stream.id);
  }

  // These settings have no limit on streams yet, and a window that covers the bytes that each
  // stream has already sent.
  void Begin(std::uint32_t connection_window) {
    SessionState::SettingValues ours = state_.our_settings;
    ours.erase(NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    SendSettings(ours);
    const auto size = static_cast<std::int32_t>(connection_window);
    Do(nghttp2_session_set_local_window_size(
        session_, 0, 0, std::max(size, NGHTTP2_INITIAL_CONNECTION_WINDOW_SIZE)));
    if (server_) Feed(NGHTTP2_CLIENT_MAGIC);

    std::int64_t window = 0;
    for (const StreamState& stream : state_.streams) {
      window = std::max(window, SendDebt(state_, stream));
    }
    SessionState::SettingValues theirs = state_.peer_settings;
    theirs.erase(NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    theirs[NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE] = static_cast<std::uint32_t>(window);
    FeedSettings(theirs);
    FeedSettingsAck();
  }

  void Open(std::int32_t id) {
    if (server_) {
      FeedFrame(NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, id, kRequestBlock);
      const nghttp2_nv status = StaticField(":status", "200");
      return Do(nghttp2_submit_headers(session_, 0, id, nullptr, &status, 1, nullptr));
    }
    const std::array fields = {StaticField(":method", "CONNECT"), StaticField(":authority", "x")};
    Do(nghttp2_session_set_next_stream_id(session_, id));
    Do(nghttp2_submit_headers(session_, 0, -1, nullptr, fields.data(), fields.size(), nullptr));
    FeedFrame(NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, id, kResponseBlock);
  }

  void OpenAndSpend(const StreamState& stream) {
    static const std::array<std::uint8_t, kMinFrameBytes> kFiller{};
    const std::int32_t id = IdOf(stream);
    Open(id);
    Do(nghttp2_session_set_local_window_size(
        session_, 0, id, static_cast<std::int32_t>(stream.receive_window_size)));
    std::size_t left = stream.receive_window_size - stream.receive_window;
    while (left > 0 && !failure_) {
      const Bytes payload = Bytes(kFiller).first(std::min(left, kFiller.size()));
      FeedFrame(NGHTTP2_DATA, NGHTTP2_FLAG_NONE, id, AsText(payload));
      left -= payload.size();
    }
    const std::int64_t debt = SendDebt(state_, stream);
    Feed(WindowUpdateFrame(0, debt));
    Spend(id, debt);
  }

  // Only a stream can spend the connection's window, and it is given as much to make up for that.
  void SetConnectionSendWindow(std::int32_t open_stream) {
    const std::int64_t deficit =
        NGHTTP2_INITIAL_CONNECTION_WINDOW_SIZE - std::int64_t{state_.send_window};
    Feed(WindowUpdateFrame(0, -deficit));
    if (open_stream == 0) return;
    Feed(WindowUpdateFrame(open_stream, deficit));
    Spend(open_stream, deficit);
  }

  void Spend(std::int32_t id, std::int64_t bytes) {
    if (bytes <= 0 || failure_) return;
    unspent_ = static_cast<std::size_t>(bytes);
    const nghttp2_data_provider provider{.source = {.ptr = &unspent_}, .read_callback = Measure};
    Do(nghttp2_submit_data(session_, NGHTTP2_FLAG_NONE, id, &provider));
    if (unspent_ > 0) Refuse("a window cannot be spent");
  }

  static ssize_t Measure(nghttp2_session* /*session*/, std::int32_t /*id*/,
                         std::uint8_t* /*buffer*/, std::size_t limit, std::uint32_t* flags,
                         nghttp2_data_source* source, void* /*self*/) {
    std::size_t& left = *static_cast<std::size_t*>(source->ptr);
    const std::size_t size = std::min(limit, left);
    left -= size;
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (left == 0) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return static_cast<ssize_t>(size);
  }

  // Our side of a stream ends with empty trailers, because at a window of 0 nghttp2 withholds even
  // empty DATA.
  void EndDirections(const StreamState& stream) {
    if (stream.end_sent) Do(nghttp2_submit_trailer(session_, IdOf(stream), nullptr, 0));
    if (stream.peer_ended) FeedFrame(NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM, IdOf(stream), {});
  }

  // The true initial window moves every stream's, below zero if need be.
  void Finish() {
    SessionState::SettingValues theirs = state_.peer_settings;
    theirs[NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE] = InitialWindowOf(theirs);
    FeedSettings(theirs);
    for (const StreamState& stream : state_.streams) {
      Feed(WindowUpdateFrame(IdOf(stream), -SendDebt(state_, stream)));
    }
    const auto limit = state_.our_settings.find(NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    if (limit != state_.our_settings.end()) {
      SendSettings({*limit});
      FeedSettingsAck();
    }
    if (!state_.goaway_sent) return;
    Do(nghttp2_submit_goaway(session_, 0, nghttp2_session_get_last_proc_stream_id(session_),
                             NGHTTP2_NO_ERROR, nullptr, 0));
  }

  // nghttp2 cannot start below 65,535, so the peer is given the difference for real.
  std::string OpenConnectionWindow() {
    const auto actual = static_cast<std::int32_t>(state_.receive_window);
    const std::int32_t lack = actual - nghttp2_session_get_local_window_size(session_);
    if (lack > 0) Do(nghttp2_submit_window_update(session_, 0, 0, lack));
    return WindowUpdateFrame(
        0, std::int64_t{nghttp2_session_get_local_window_size(session_)} - actual);
  }

  void Verify() {
    if (std::cmp_not_equal(nghttp2_session_get_remote_window_size(session_), state_.send_window)) {
      Refuse("the connection's window came out differently");
    }
    for (const StreamState& stream : state_.streams) {
      const std::int32_t id = IdOf(stream);
      const bool same =
          nghttp2_session_get_stream_remote_window_size(session_, id) ==
              std::max(stream.send_window, 0) &&
          std::cmp_equal(nghttp2_session_get_stream_local_window_size(session_, id),
                         stream.receive_window) &&
          nghttp2_session_get_stream_local_close(session_, id) == (stream.end_sent ? 1 : 0) &&
          nghttp2_session_get_stream_remote_close(session_, id) == (stream.peer_ended ? 1 : 0);
      if (!same) Refuse(fmt::format("stream {} came out differently", id));
    }
    if (nghttp2_session_want_read(session_) == 0) Refuse("the session has ended");
  }

  void SendSettings(const SessionState::SettingValues& values) {
    std::vector<nghttp2_settings_entry> entries;
    for (const auto& [id, value] : values)
      entries.push_back({static_cast<std::int32_t>(id), value});
    Do(nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, entries.data(), entries.size()));
  }

  void FeedSettings(const SessionState::SettingValues& values) {
    std::string payload;
    for (const auto& [id, value] : values) {
      AppendNumber(payload, id, 2);
      AppendNumber(payload, value, 4);
    }
    FeedFrame(NGHTTP2_SETTINGS, NGHTTP2_FLAG_NONE, 0, payload);
  }

  void FeedSettingsAck() { FeedFrame(NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, {}); }

  void FeedFrame(std::uint8_t type, std::uint8_t flags, std::int32_t id, std::string_view payload) {
    Feed(FrameHead(payload.size(), type, flags, id));
    Feed(payload);
  }

  void Feed(std::string_view input) {
    if (input.empty() || failure_) return;
    Do(nghttp2_session_mem_recv(session_, AsBytes(input).data(), input.size()));
  }

  // Takes the result of a call, and discards whatever the session then has to send.
  void Do(std::int64_t result) {
    const std::uint8_t* discarded = nullptr;
    while (result >= 0 && !failure_) {
      result = nghttp2_session_mem_send(session_, &discarded);
      if (result == 0) return;
    }
    if (result < 0) Refuse(nghttp2_strerror(static_cast<int>(result)));
  }

  void Refuse(std::string_view cause) {
    if (!failure_) failure_ = Error{std::string(cause)};
  }

  nghttp2_session* session_;
  const SessionState& state_;
  bool server_;
  std::size_t unspent_ = 0;
  std::optional<Error> failure_;
};

}  // namespace

std::uint32_t InitialWindowOf(const SessionState::SettingValues& settings) {
  const auto found = settings.find(NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE);
  return found != settings.end() ? found->second : NGHTTP2_INITIAL_WINDOW_SIZE;
}

Result<std::string> Replay(nghttp2_session& session, const SessionState& state,
                           std::uint32_t connection_window) {
  if (Result<> sound = CheckRanges(state); !sound) return std::unexpected(sound.error());
  return Replayer(session, state).Run(connection_window);
}

}  // namespace culvert::hbone
