// The parts of Session and Stream that move them to another process.

#include <algorithm>
#include <utility>

#include "hbone/replay.h"
#include "hbone/session.h"
#include "hbone/session_callbacks.h"

namespace culvert::hbone {
namespace {

using SettingGetter = std::uint32_t (*)(nghttp2_session*, nghttp2_settings_id);

// SETTINGS_ENABLE_PUSH is left out: a server may not state its initial value.
SessionState::SettingValues ReadSettingValues(nghttp2_session* session, SettingGetter get) {
  SessionState::SettingValues values;
  for (const nghttp2_settings_id id :
       {NGHTTP2_SETTINGS_HEADER_TABLE_SIZE, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS,
        NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, NGHTTP2_SETTINGS_MAX_FRAME_SIZE,
        NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES}) {
    values[id] = get(session, id);
  }
  return values;
}

}  // namespace

// Until it has acknowledged our SETTINGS, the peer may add to its header table.
bool Session::Negotiated() const {
  return peer_settings_seen_ && settings_acknowledged_ && gate_.resumable() && !failure_ &&
         !limit_noted_;
}

bool Session::Quiesced() const {
  return Negotiated() && unsubmitted_.empty() &&
         nghttp2_session_get_outbound_queue_size(session_.get()) == 0 &&
         std::ranges::all_of(streams_, &Stream::Quiesced);
}

SessionState Session::Export() const {
  nghttp2_session* raw = session_.get();
  const std::uint32_t next_id = nghttp2_session_get_next_stream_id(raw);
  SessionState state{
      .our_settings = ReadSettingValues(raw, nghttp2_session_get_local_settings),
      .peer_settings = ReadSettingValues(raw, nghttp2_session_get_remote_settings),
      .highest_stream_id = server_ ? gate_.highest_stream_id() : std::max(next_id, 2U) - 2,
      .send_window = static_cast<std::uint32_t>(nghttp2_session_get_remote_window_size(raw)),
      .receive_window = static_cast<std::uint32_t>(nghttp2_session_get_local_window_size(raw)),
      .retiring = retiring_,
      .goaway_sent = goaway_submitted_,
      .unparsed = gate_.Unparsed()};
  if (!server_) state.our_settings[NGHTTP2_SETTINGS_ENABLE_PUSH] = 0;
  const std::int64_t initial_window = InitialWindowOf(state.peer_settings);
  for (const Stream& stream : streams_) {
    const std::int32_t available = nghttp2_session_get_stream_local_window_size(raw, stream.id_);
    const std::int32_t size =
        nghttp2_session_get_stream_effective_local_window_size(raw, stream.id_);
    state.streams.push_back(
        {.id = static_cast<std::uint32_t>(stream.id_),
         .send_window = static_cast<std::int32_t>(initial_window - stream.send_debt_),
         .receive_window = static_cast<std::uint32_t>(available),
         .receive_window_size = static_cast<std::uint32_t>(std::max(size, available)),
         .widened = stream.window_.widened(),
         .unsent = stream.outgoing().Share(),
         .finish_asked = stream.finish_asked_,
         .end_sent = stream.end_sent_,
         .peer_ended = stream.peer_ended_});
  }
  return state;
}

Result<std::vector<io::Handle<Stream>>> Session::Import(const SessionState& state) {
  Result<std::string> owed = Replay(*session_, state, context_.settings.connection_window);
  if (owed && failure_) owed = Fail("{}", failure_->message);
  if (!owed) return FailWith("cannot rebuild HTTP/2", owed.error());
  first_frame_ = std::move(*owed);
  if (server_) gate_.NoteStream(state.highest_stream_id);
  peer_settings_seen_ = settings_acknowledged_ = true;
  path_.SetDelay(host_.MeasureDelay().least, Path::kAssumedAnswerTime);
  retiring_ = state.retiring;
  goaway_submitted_ = state.goaway_sent;

  std::vector<io::Handle<Stream>> handles;
  const std::int64_t initial_window = InitialWindowOf(state.peer_settings);
  for (const StreamState& from : state.streams) {
    Stream& stream = AddStream(/*from_peer=*/server_);
    handles.emplace_back(&stream);
    streams_.push_back(stream);
    stream.id_ = static_cast<std::int32_t>(from.id);
    Check(nghttp2_session_set_stream_user_data(session_.get(), stream.id_, &stream));
    stream.MarkOpen();
    stream.send_debt_ = static_cast<std::int32_t>(initial_window - from.send_window);
    stream.window_.Import(context_.settings, from);
    stream.finish_asked_ = from.finish_asked;
    stream.end_sent_ = from.end_sent;
    if (from.peer_ended) stream.MarkEndReported();
    stream.outgoing().Append(from.unsent);
    if (!from.unsent.empty() || from.finish_asked != from.end_sent) stream.SubmitData();
  }
  return handles;
}

io::Handle<Stream> Stream::ImportClosed(Context& context, bool finished) {
  io::Handle<Stream> stream(new Stream(context, nullptr, /*from_peer=*/false));
  stream->MarkOpen();
  stream->MarkEndReported();
  stream->finish_asked_ = stream->end_sent_ = finished;
  return stream;
}

void Stream::MarkOpen() {
  opening_.reset();
  headers_seen_ = true;
}

// The reader has seen the end, so it will never ask for data again.
void Stream::MarkEndReported() { reading_started_ = peer_ended_ = end_reported_ = true; }

bool Stream::Quiesced() const {
  return open() && reading_started_ && !failure_ && !Task::is_linked() && early_.empty() &&
         peer_ended_ == end_reported_;
}

}  // namespace culvert::hbone
