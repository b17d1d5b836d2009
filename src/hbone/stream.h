// One CONNECT stream of a tunnel, as a channel.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "base/spiffe_id.h"
#include "hbone/context.h"
#include "hbone/headers.h"
#include "hbone/receive_window.h"
#include "io/channel.h"
#include "io/list.h"

namespace culvert::hbone {

class Session;
struct AwaitsRoom;

// A stream that we open reports OnOpened() for a 2xx, and may be written from then on. Its failure
// has Retry::kOtherTunnel if the peer did not act on it, for a reason that is the tunnel's alone.
// A stream outlives its tunnel for as long as its handle is held.
class Stream final : public io::Channel,
                     public io::Task,
                     public io::ListHook<Stream>,
                     public io::ListHook<AwaitsRoom>,
                     Pinned {
 public:
  // A stream keeps this only until it is open.
  struct Opening {
    Request request;
    Response response;
    std::shared_ptr<const SpiffeId> peer;  // Set when the peer's headers arrive.
    std::size_t header_bytes = 0;
  };

  // The result is valid until Accept() or Refuse() is called, or OnOpened() returns.
  [[nodiscard]] const Opening& opening() const { return *opening_; }
  [[nodiscard]] Request TakeRequest() { return std::move(opening_->request); }

  // Gives the peer the largest window from the start. Call it in the turn that opens the stream.
  // When its server closes, Envoy sends what the window allows and drops the rest.
  void WidenWindow() { window_.Widen(context_.settings); }

  // Each answers a peer's request. After a refusal, drop the handle.
  void Accept(std::string_view baggage);
  void Refuse(std::uint16_t status, std::string_view proxy_status);

  // Makes a stand-in for a predecessor's stream that had closed cleanly. Its end is not reported
  // again.
  [[nodiscard]] static io::Handle<Stream> ImportClosed(Context& context, bool finished);
  // Tells whether it has been answered and its handle is still held.
  [[nodiscard]] bool open() const { return !opening_ && !released_; }
  // Returns the spent part of both windows together. Importing takes time in proportion to it.
  [[nodiscard]] std::size_t spent_window() const {
    return static_cast<std::size_t>(std::max(send_debt_, 0)) + window_.uncredited();
  }
  [[nodiscard]] std::uint32_t id() const { return static_cast<std::uint32_t>(id_); }

  void Pace(std::size_t room, std::size_t backlog) override;
  [[nodiscard]] std::size_t Room() override;
  [[nodiscard]] std::size_t KernelFootprint() const override { return 0; }
  [[nodiscard]] std::size_t Undelivered() const override { return Backlog(); }
  void Write(Bytes bytes) override;
  void Finish() override;
  [[nodiscard]] bool Finished() const override { return end_sent_; }
  void ResetOnRelease() override { reset_on_release_ = true; }
  [[nodiscard]] Failure DescribeTimeout() const override;
  [[nodiscard]] io::PathDelay MeasureDelay() const override;
  [[nodiscard]] Carrier carrier() const override {
    return session_ != nullptr ? Carrier::kTunnel : Carrier::kNone;
  }
  [[nodiscard]] io::Socket* SpliceEnd() override { return nullptr; }
  // A stream has no operations of its own. It stops and moves with its tunnel's transport.
  void Freeze() override {}
  void Thaw() override {}
  void Disown() override {}
  [[nodiscard]] bool Quiesced() const override;
  [[nodiscard]] Result<io::ChannelState> Export(const io::StreamReferences& streams) override;

 private:
  friend Session;
  friend io::Releaser;

  Stream(Context& context, Session* session, bool from_peer);
  ~Stream() override = default;

  void Release() override;
  void OnQueued() override;
  void RunTask() override;
  void Announce();
  void Report();
  void Dispose();
  void SubmitData();
  void MarkOpen();
  void MarkEndReported();

  // The session calls these, mostly from inside nghttp2. Only data reaches the listener from there.
  void OnHeaders();
  void OnPayload(MutableBytes payload);
  void OnPeerEnded();
  void OnClosed(std::uint32_t http2_error);
  void Fail(Failure failure);
  // Fails a request on which the peer has not acted, so that another tunnel may carry it.
  void FailUnprocessed(std::string message);
  // Resets it with PROTOCOL_ERROR.
  void FailForProtocol(std::string_view offence);
  void NoteWritable();
  [[nodiscard]] bool awaiting_response() const { return !from_peer_ && !headers_seen_; }
  // Tells whether it is a peer's request of which the host has not been told.
  [[nodiscard]] bool unannounced() const { return from_peer_ && (headers_due_ || !headers_seen_); }
  // Returns the longest payload, up to `limit`, that one frame can take without a copy.
  [[nodiscard]] Bytes NextPayload(std::size_t limit);
  [[nodiscard]] std::size_t unsent() const { return borrowed_.size() + Backlog(); }
  void OnPayloadSent(std::size_t bytes);

  Context& context_;
  Session* session_;  // Null once the stream has closed or its tunnel has gone.
  std::unique_ptr<Opening> opening_;
  std::unique_ptr<Failure> failure_;
  Bytes borrowed_;       // The caller's bytes, during a Write() that frames them directly.
  io::ByteQueue early_;  // What arrived before the reader was ready.
  ReceiveWindow window_;
  std::uint32_t in_hand_ = 0;  // The part of early_ that the reader is being given.
  std::int32_t id_ = 0;        // 0 until the request has been submitted.
  // This is how far our send window is below the peer's initial one. nghttp2 shows a negative
  // window as 0.
  std::int32_t send_debt_ = 0;
  bool from_peer_ : 1;
  bool headers_seen_ : 1 = false;
  bool headers_due_ : 1 = false;  // The headers have not been reported yet.
  bool writable_due_ : 1 = false;
  bool reading_started_ : 1 = false;
  bool peer_ended_ : 1 = false;
  bool end_reported_ : 1 = false;
  bool data_submitted_ : 1 = false;
  bool finish_asked_ : 1 = false;
  bool end_sent_ : 1 = false;
  bool reset_on_release_ : 1 = false;
  bool released_ : 1 = false;
};

}  // namespace culvert::hbone
