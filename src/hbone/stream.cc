#include "hbone/stream.h"

#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "hbone/session.h"

namespace culvert::hbone {
namespace {

// One read from the application is a whole number of full frames. Half as many cost a tenth more.
constexpr std::size_t kLargestRoom = 16 * Session::kMaxPayloadBytes;

Failure PeerTakesNoMore() { return Failure::Beyond(Reason::kReset, ErrnoText(EPIPE)); }

// RFC 9113, section 8.5: CONNECT_ERROR stands for a TCP reset. Peers also use the other two for it.
Failure ResetError(std::uint32_t http2_error) {
  if (http2_error == NGHTTP2_CONNECT_ERROR || http2_error == NGHTTP2_CANCEL ||
      http2_error == NGHTTP2_NO_ERROR) {
    return Failure::Beyond(Reason::kReset, ErrnoText(ECONNRESET));
  }
  return Failure::Beyond(Reason::kProtocol,
                         fmt::format("stream reset with {}", nghttp2_http2_strerror(http2_error)));
}

}  // namespace

Stream::Stream(Context& context, Session* session, bool from_peer)
    : context_(context),
      session_(session),
      opening_(std::make_unique<Opening>()),
      window_(context),
      from_peer_(from_peer) {}

Failure Stream::DescribeTimeout() const {
  if (session_ != nullptr) return session_->host().DescribeTimeout();
  return failure_ ? *failure_ : Failure::Beyond(Reason::kTimeout, "connection timed out");
}

io::PathDelay Stream::MeasureDelay() const {
  return session_ != nullptr ? session_->host().MeasureDelay() : io::PathDelay();
}

Result<io::ChannelState> Stream::Export(const io::StreamReferences& streams) {
  if (session_ == nullptr) return io::ClosedStream{end_sent_};
  const auto reference = streams.find(this);
  if (reference == streams.end()) return culvert::Fail("stream {} lacks its tunnel", id_);
  return reference->second;
}

void Stream::Accept(std::string_view baggage) {
  opening_.reset();
  if (session_ == nullptr) return;
  session_->Respond(*this, 200, "baggage", baggage);
  if (!peer_ended_ && session_->GiveHeadStart(*this)) session_->ResizeWindow(*this);
}

void Stream::Refuse(std::uint16_t status, std::string_view proxy_status) {
  opening_.reset();
  finish_asked_ = true;
  if (session_ != nullptr) session_->Respond(*this, status, "proxy-status", proxy_status);
}

void Stream::Pace(std::size_t /*room*/, std::size_t backlog) {
  if (!reading_started_) {
    reading_started_ = true;
    if (!early_.empty() || peer_ended_) context_.loop.Defer(*this);
  }
  if (session_ == nullptr || peer_ended_) return;
  const std::uint32_t credit = window_.TakeCredit(backlog + early_.size() - in_hand_);
  if (credit > 0) session_->Renew(*this, credit);
}

std::size_t Stream::Room() {
  if (session_ == nullptr) return kLargestRoom;
  if (Backlog() > 0) return 0;
  const std::size_t window = session_->SendWindow(*this);
  // Less than a frame's worth of window is still filled with a full read, and the rest waits.
  return window == 0 ? 0 : std::clamp(window, Session::kMaxPayloadBytes, kLargestRoom);
}

void Stream::Write(Bytes bytes) {
  if (bytes.empty()) return;
  if (session_ == nullptr) return Fail(PeerTakesNoMore());
  if (Backlog() == 0) {
    // Usually all of it is encrypted straight from the caller's buffer, and never queued.
    borrowed_ = bytes;
    SubmitData();
    session_->Pump();
    bytes = std::exchange(borrowed_, {});
    if (bytes.empty()) return;
  }
  outgoing().Append(bytes);
  OnQueued();
}

void Stream::OnQueued() {
  if (Backlog() == 0) return;
  if (session_ != nullptr) return SubmitData();
  outgoing().Clear();
  Fail(PeerTakesNoMore());
}

void Stream::Finish() {
  if (finish_asked_) return;
  finish_asked_ = true;
  if (session_ != nullptr) return SubmitData();
  end_sent_ = !failure_;
  NoteWritable();
}

void Stream::SubmitData() {
  if (data_submitted_) return;
  data_submitted_ = true;
  session_->SubmitData(*this);
}

void Stream::Release() {
  ForgetListener();
  released_ = true;
  context_.loop.Defer(*this);
}

void Stream::RunTask() {
  if (released_) return Dispose();
  if (!unannounced()) return Report();
  // Each request costs a dial, and one read can bring hundreds.
  if (session_ != nullptr && context_.loop.SlotIsOver()) return context_.loop.Postpone(*this);
  Announce();
}

// Nobody holds a handle before this call. A request that has failed already is dropped here.
void Stream::Announce() {
  headers_due_ = false;
  io::Handle<Stream> self(this);
  if (session_ == nullptr || session_->failure() || failure_) return;
  session_->host().OnRequest(std::move(self));
}

// Any of these calls may release the stream, which leaves it without a listener.
void Stream::Report() {
  if (headers_due_ && listener() != nullptr) {
    headers_due_ = false;
    listener()->OnOpened();
    opening_.reset();
  }
  while (reading_started_ && !early_.empty() && listener() != nullptr) {
    const MutableBytes run = early_.Front();
    in_hand_ = static_cast<std::uint32_t>(run.size());
    listener()->OnData(run);
    const std::size_t held = early_.footprint();
    early_.Drop(std::exchange(in_hand_, 0));
    if (session_ != nullptr) {
      session_->early_bytes_ -= held - early_.footprint();
      session_->host().Schedule();
    }
  }
  if (reading_started_ && peer_ended_ && !end_reported_ && listener() != nullptr) {
    end_reported_ = true;
    listener()->OnEnd();
  }
  if (writable_due_ && listener() != nullptr) {
    writable_due_ = false;
    listener()->OnWritable();
  }
  if (failure_ && listener() != nullptr) {
    Listener& last = *listener();
    ForgetListener();
    last.OnFailed(*failure_);
  }
}

void Stream::Dispose() {
  // A reset would overtake whatever is still queued.
  if (session_ != nullptr) session_->Pump();
  if (session_ != nullptr) {
    const bool clean = end_sent_ && !reset_on_release_;
    const std::uint32_t failure = awaiting_response() ? NGHTTP2_CANCEL : NGHTTP2_CONNECT_ERROR;
    session_->Abandon(*this, clean ? std::uint32_t{NGHTTP2_NO_ERROR} : failure);
  }
  delete this;
}

void Stream::OnHeaders() {
  // RFC 9113, section 8.5: a connected stream has no trailers.
  if (headers_seen_) return FailForProtocol("headers on a connected stream");
  Response& response = opening_->response;
  if (!from_peer_ && (response.malformed || response.status == 0)) {
    return FailForProtocol("a malformed response");
  }
  if (!from_peer_ && response.status < 200) {
    response = {};
    return;
  }
  headers_seen_ = true;
  if (!from_peer_ && !response.successful()) return Fail(response.ToFailure());
  opening_->peer = session_->host().peer_identity();
  headers_due_ = true;
  context_.loop.Defer(*this);
}

void Stream::OnPayload(MutableBytes payload) {
  if (awaiting_response()) {
    session_->CreditConnection(payload.size());
    return FailForProtocol("data before its final response");
  }
  // nghttp2 resets a stream that oversteps its window, but still passes on the rest of that frame.
  if (!released_ && !window_.Admits(payload.size(), session_->AdvertisedWindow())) {
    Fail(ResetError(NGHTTP2_FLOW_CONTROL_ERROR));
  }
  const bool unwanted = released_ || failure_;
  // As a rule the connection's credit goes back at once, so a stalled stream holds up no other.
  if (unwanted || window_.NoteReceived(session_->account(), payload.size())) {
    session_->CreditConnection(payload.size());
  }
  if (unwanted) return;
  if (reading_started_ && early_.empty()) return listener()->OnData(payload);
  const std::size_t held = early_.footprint();
  early_.Append(payload);
  session_->early_bytes_ += early_.footprint() - held;
}

void Stream::OnPeerEnded() {
  if (failure_) return;
  if (awaiting_response()) return FailForProtocol("no final response");
  peer_ended_ = true;
  session_->CreditConnection(window_.TakeWithheld(kMaxWindowBytes));
  context_.loop.Defer(*this);
}

void Stream::OnClosed(std::uint32_t http2_error) {
  if (awaiting_response() && http2_error == NGHTTP2_REFUSED_STREAM) {
    return FailUnprocessed("the peer refused the stream");
  }
  // A request that is withdrawn before its answer must not keep what came with it.
  const bool withdrawn = from_peer_ && opening_ != nullptr;
  if (!peer_ended_ || withdrawn || http2_error != NGHTTP2_NO_ERROR)
    return Fail(ResetError(http2_error));
  // The peer has ended cleanly. If we have not, it has closed like a socket: only a write fails.
  if (unsent() > 0) return Fail(PeerTakesNoMore());
  end_sent_ = finish_asked_;
  NoteWritable();
}

void Stream::Fail(Failure failure) {
  if (failure_) return;
  failure_ = std::make_unique<Failure>(std::move(failure));
  outgoing().Clear();
  borrowed_ = {};
  context_.loop.Defer(*this);
}

void Stream::FailUnprocessed(std::string message) {
  Fail({Reason::kUnreachable, Side::kBeyond, Retry::kOtherTunnel, std::move(message)});
}

void Stream::FailForProtocol(std::string_view offence) {
  session_->Abandon(*this, NGHTTP2_PROTOCOL_ERROR);
  Fail(Failure::Beyond(Reason::kProtocol, fmt::format("the peer sent {}", offence)));
}

void Stream::NoteWritable() {
  if (listener() == nullptr) return;
  writable_due_ = true;
  context_.loop.Defer(*this);
}

Bytes Stream::NextPayload(std::size_t limit) {
  const Bytes run = borrowed_.empty() ? Bytes(outgoing().Front()) : borrowed_;
  return run.first(std::min(run.size(), limit));
}

void Stream::OnPayloadSent(std::size_t bytes) {
  send_debt_ += static_cast<std::int32_t>(bytes);
  if (borrowed_.empty()) {
    outgoing().Drop(bytes);
    NoteWritable();
  } else {
    borrowed_ = borrowed_.subspan(bytes);
  }
  data_submitted_ = unsent() > 0;
}

}  // namespace culvert::hbone
