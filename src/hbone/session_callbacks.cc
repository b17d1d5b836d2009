#include "hbone/session_callbacks.h"

#include <algorithm>
#include <memory>

#include "base/check.h"

namespace culvert::hbone {
namespace {

// RFC 9113, section 6.5.2, adds this for each field of a header list.
constexpr std::size_t kFieldOverheadBytes = 32;

Session& SessionOf(void* self) { return *static_cast<Session*>(self); }

// Returns null for a stream that was abandoned, and that nghttp2 has yet to close.
Stream* FindStream(nghttp2_session* raw, std::int32_t id) {
  return static_cast<Stream*>(nghttp2_session_get_stream_user_data(raw, id));
}

bool EndsStream(const nghttp2_frame& frame) {
  return (frame.hd.type == NGHTTP2_DATA || frame.hd.type == NGHTTP2_HEADERS) &&
         (frame.hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
}

// A peer that provokes a reset costs us as much as one that sends it.
bool AnswersStreamError(const nghttp2_frame& frame) {
  return frame.hd.type == NGHTTP2_RST_STREAM && frame.rst_stream.error_code != NGHTTP2_NO_ERROR &&
         frame.rst_stream.error_code != NGHTTP2_CONNECT_ERROR;
}

}  // namespace

const nghttp2_session_callbacks* Session::Callbacks::Table() {
  static const auto kTable = [] {
    nghttp2_session_callbacks* table = nullptr;
    CULVERT_CHECK(nghttp2_session_callbacks_new(&table) == 0);
    nghttp2_session_callbacks_set_send_data_callback(table, SendData);
    nghttp2_session_callbacks_set_on_frame_send_callback(table, OnFrameSent);
    nghttp2_session_callbacks_set_on_begin_frame_callback(table, OnFrameBegin);
    nghttp2_session_callbacks_set_on_begin_headers_callback(table, OnHeadersBegin);
    nghttp2_session_callbacks_set_on_header_callback(table, OnHeader);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(table, OnPayload);
    nghttp2_session_callbacks_set_on_frame_recv_callback(table, OnFrame);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(table, OnInvalidFrame);
    nghttp2_session_callbacks_set_on_stream_close_callback(table, OnStreamClosed);
    return std::shared_ptr<nghttp2_session_callbacks>(table, nghttp2_session_callbacks_del);
  }();
  return kTable.get();
}

// A submission ends with the last byte that is queued, so an idle stream holds none in nghttp2.
// It is made only for bytes or for the end, so no frame is empty unless it ends the stream.
ssize_t Session::Callbacks::MeasureData(nghttp2_session* raw, std::int32_t id,
                                        std::uint8_t* /*buffer*/, std::size_t limit,
                                        std::uint32_t* flags, nghttp2_data_source* /*source*/,
                                        void* self) {
  Stream* stream = FindStream(raw, id);
  if (stream == nullptr || stream->failure_) return NGHTTP2_ERR_DEFERRED;
  if (SessionOf(self).host_.TransportBacklog() >= kDataBacklogBytes) return NGHTTP2_ERR_PAUSE;
  const std::size_t size = stream->NextPayload(std::min(limit, kMaxPayloadBytes)).size();
  *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
  if (size == stream->unsent()) {
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (!stream->finish_asked_) *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
  }
  return static_cast<ssize_t>(size);
}

// nghttp2 calls it straight after MeasureData().
int Session::Callbacks::SendData(nghttp2_session* raw, nghttp2_frame* frame,
                                 const std::uint8_t* head, std::size_t length,
                                 nghttp2_data_source* /*source*/, void* self) {
  if (!SessionOf(self).started_) return 0;
  Stream* stream = FindStream(raw, frame->hd.stream_id);
  CULVERT_CHECK(stream != nullptr);
  const Bytes payload = stream->NextPayload(length);
  CULVERT_CHECK(payload.size() == length);
  SessionOf(self).host_.Send({head, kFrameHeaderBytes}, payload);
  stream->OnPayloadSent(length);
  return 0;
}

int Session::Callbacks::OnFrameSent(nghttp2_session* raw, const nghttp2_frame* frame, void* self) {
  if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code != NGHTTP2_NO_ERROR) {
    // This code is the only sign of nghttp2's limit on the entries of one SETTINGS frame.
    if (frame->goaway.error_code == NGHTTP2_ENHANCE_YOUR_CALM) {
      SessionOf(self).NoteFatalLimit(Limit::kSettings);
    }
    const Bytes detail(frame->goaway.opaque_data, frame->goaway.opaque_data_len);
    SessionOf(self).NoteFailure(fmt::format("the peer broke the protocol: {} {}",
                                            nghttp2_http2_strerror(frame->goaway.error_code),
                                            AsText(detail)));
  }
  if (AnswersStreamError(*frame)) CountReset(SessionOf(self));
  const bool is_request =
      frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
  if (!is_request && !EndsStream(*frame)) return 0;
  Stream* stream = FindStream(raw, frame->hd.stream_id);
  if (stream == nullptr) return 0;
  if (is_request) {
    // Only now does nghttp2 know the stream.
    Session& session = SessionOf(self);
    const std::uint32_t extra =
        stream->window_.size() - ReceiveWindow::InitialSize(session.context_.settings);
    session.Check(nghttp2_submit_window_update(raw, NGHTTP2_FLAG_NONE, stream->id_,
                                               static_cast<std::int32_t>(extra)));
  } else {
    stream->end_sent_ = true;
    stream->NoteWritable();
  }
  return 0;
}

// RFC 9113, section 6.3, asks for this check. With priorities turned off, nghttp2 checks only the
// frame's length.
int Session::Callbacks::OnFrameBegin(nghttp2_session* /*raw*/, const nghttp2_frame_hd* head,
                                     void* self) {
  if (head->type == NGHTTP2_PRIORITY && head->stream_id == 0) {
    SessionOf(self).Refuse(NGHTTP2_PROTOCOL_ERROR);
  }
  return 0;
}

int Session::Callbacks::OnHeadersBegin(nghttp2_session* raw, const nghttp2_frame* frame,
                                       void* self) {
  if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST) return 0;
  Session& session = SessionOf(self);
  // A request that is above our GOAWAY's last id is closed by nghttp2 when that is sent.
  if (!session.started_ || session.goaway_submitted_) return 0;
  Stream& stream = session.AddStream(/*from_peer=*/true);
  session.streams_.push_back(stream);
  stream.id_ = frame->hd.stream_id;
  session.Check(nghttp2_session_set_stream_user_data(raw, stream.id_, &stream));
  return 0;
}

int Session::Callbacks::OnHeader(nghttp2_session* raw, const nghttp2_frame* frame,
                                 const std::uint8_t* name, std::size_t name_size,
                                 const std::uint8_t* value, std::size_t value_size,
                                 std::uint8_t /*flags*/, void* self) {
  Stream* stream = FindStream(raw, frame->hd.stream_id);
  if (stream == nullptr || stream->headers_seen_) return 0;
  Stream::Opening& opening = *stream->opening_;
  opening.header_bytes += name_size + value_size + kFieldOverheadBytes;
  const PeerLimits& limits = SessionOf(self).limits();
  const std::size_t limit =
      stream->from_peer_ ? limits.request_header_bytes : limits.response_header_bytes;
  if (opening.header_bytes > limit) {
    SessionOf(self).account_.OnLimit(Limit::kHeaderBytes);
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;  // This resets the stream alone.
  }
  if (stream->from_peer_) {
    opening.request.Add(AsText({name, name_size}), AsText({value, value_size}));
  } else {
    opening.response.Add(AsText({name, name_size}), AsText({value, value_size}));
  }
  return 0;
}

int Session::Callbacks::OnPayload(nghttp2_session* raw, std::uint8_t /*flags*/, std::int32_t id,
                                  const std::uint8_t* data, std::size_t size, void* self) {
  if (Stream* stream = FindStream(raw, id)) {
    // NOLINTNEXTLINE(*-const-cast): the bytes lie in our own buffer, and nghttp2 is done with them.
    stream->OnPayload({const_cast<std::uint8_t*>(data), size});
  } else {
    SessionOf(self).CreditConnection(size);
  }
  return 0;
}

int Session::Callbacks::OnFrame(nghttp2_session* raw, const nghttp2_frame* frame, void* self) {
  if (!SessionOf(self).started_) return 0;
  if (frame->hd.stream_id == 0) {
    OnSessionFrame(SessionOf(self), *frame);
    return 0;
  }
  if (frame->hd.type == NGHTTP2_DATA && !EndsStream(*frame)) {
    Session& session = SessionOf(self);
    if (frame->hd.length == frame->data.padlen) {
      session.Count(session.empty_frames_, session.limits().empty_frames, Limit::kEmptyFrames);
    }
    return 0;
  }
  if (frame->hd.type == NGHTTP2_RST_STREAM) CountReset(SessionOf(self));
  Stream* stream = FindStream(raw, frame->hd.stream_id);
  if (stream == nullptr) return 0;
  if (frame->hd.type == NGHTTP2_HEADERS) stream->OnHeaders();
  if (frame->hd.type == NGHTTP2_WINDOW_UPDATE) {
    stream->send_debt_ -= frame->window_update.window_size_increment;
    stream->NoteWritable();
  }
  if (EndsStream(*frame)) stream->OnPeerEnded();
  return 0;
}

// nghttp2 refuses a stream too many, or ends the session if the peer had acknowledged the limit.
int Session::Callbacks::OnInvalidFrame(nghttp2_session* /*raw*/, const nghttp2_frame* frame,
                                       int error, void* self) {
  Session& session = SessionOf(self);
  if (!session.server_ || frame->hd.type != NGHTTP2_HEADERS) return 0;
  if (error == NGHTTP2_ERR_REFUSED_STREAM) {
    session.account_.OnLimit(Limit::kStreams);
  } else if (error == NGHTTP2_ERR_PROTO && session.stream_count_ >= session.limits().streams) {
    session.NoteFatalLimit(Limit::kStreams);
  }
  return 0;
}

// A client needs no limit: it opens each stream itself.
void Session::Callbacks::CountReset(Session& session) {
  if (!session.server_ || !session.started_) return;
  session.Count(session.peer_resets_, session.limits().resets, Limit::kResets);
}

void Session::Callbacks::OnSessionFrame(Session& session, const nghttp2_frame& frame) {
  if (frame.hd.type == NGHTTP2_PING &&
      !session.Count(session.pings_, session.limits().pings, Limit::kPings)) {
    return;
  }
  if (frame.hd.type == NGHTTP2_SETTINGS &&
      !session.Count(session.settings_, session.limits().settings, Limit::kSettings)) {
    return;
  }
  const bool is_ack = (frame.hd.flags & NGHTTP2_FLAG_ACK) != 0;
  if (frame.hd.type == NGHTTP2_SETTINGS && !is_ack) {
    session.peer_settings_seen_ = true;
    // The initial window may have grown.
    for (Stream& stream : session.streams_) stream.NoteWritable();
  } else if (frame.hd.type == NGHTTP2_SETTINGS) {
    session.settings_acknowledged_ = true;
    session.path_.SetDelay(session.host_.MeasureDelay().least,
                           session.context_.loop.now() - session.started_at_);
  } else if (frame.hd.type == NGHTTP2_PING && is_ack) {
    if (session.retiring_ && std::ranges::equal(frame.ping.opaque_data, kRetirementPing)) {
      session.StopListening();
    }
  } else if (frame.hd.type == NGHTTP2_GOAWAY) {
    if (!session.server_) session.retiring_ = true;
    if (frame.goaway.error_code != NGHTTP2_NO_ERROR) {
      session.NoteFailure(fmt::format("the peer ended the tunnel with {}",
                                      nghttp2_http2_strerror(frame.goaway.error_code)));
    }
  }
}

int Session::Callbacks::OnStreamClosed(nghttp2_session* raw, std::int32_t id, std::uint32_t error,
                                       void* self) {
  Session& session = SessionOf(self);
  // Whatever made the peer refuse one stream, the replay is better off elsewhere.
  if (error == NGHTTP2_REFUSED_STREAM && !session.server_) session.retiring_ = true;
  if (Stream* stream = FindStream(raw, id)) {
    if (error != NGHTTP2_NO_ERROR) session.NoteReset();
    session.Detach(*stream);
    stream->OnClosed(error);
  }
  return 0;
}

}  // namespace culvert::hbone
