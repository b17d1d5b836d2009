// The HTTP/2 side of a tunnel, on nghttp2: plaintext in, plaintext out, no sockets and no timers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/pinned.h"
#include "hbone/account.h"
#include "hbone/context.h"
#include "hbone/frame_gate.h"
#include "hbone/path.h"
#include "hbone/rate_limit.h"
#include "hbone/state.h"
#include "hbone/stream.h"
#include "io/list.h"

struct nghttp2_session;

namespace culvert::hbone {

class Session : Pinned {
 public:
  static constexpr std::size_t kFrameHeaderBytes = hbone::kFrameHeaderBytes;
  // With its header, a full DATA frame is exactly one full TLS record.
  static constexpr std::size_t kMaxPayloadBytes = (16 * kKiB) - kFrameHeaderBytes;

  // No call on the host may destroy the session.
  class Host {
   public:
    // Sends two runs of bytes, one after the other.
    virtual void Send(Bytes head, Bytes payload) = 0;
    // Returns the bytes that were sent and that the transport has not passed on.
    [[nodiscard]] virtual std::size_t TransportBacklog() const = 0;
    // Returns the memory that holds that backlog.
    [[nodiscard]] virtual std::size_t TransportFootprint() const { return TransportBacklog(); }
    // Tells whether streams should wait. The host calls Advance() when that may have changed.
    [[nodiscard]] virtual bool TransportCongested() const = 0;
    [[nodiscard]] virtual io::PathDelay MeasureDelay() const { return {}; }
    // Asks for Advance() before the turn ends.
    virtual void Schedule() = 0;
    virtual void OnRequest(io::Handle<Stream> stream) = 0;
    [[nodiscard]] virtual Failure DescribeTimeout() const = 0;
    [[nodiscard]] virtual const std::shared_ptr<const SpiffeId>& peer_identity() const = 0;

   protected:
    Host() = default;
    virtual ~Host() = default;
  };

  enum class Origin : std::uint8_t { kNew, kImport };

  // `account` must outlive it.
  Session(Context& context, Host& host, bool server, Account& account = Account::None(),
          Origin origin = Origin::kNew);
  ~Session();

  // The session sends nothing before this call.
  void Start();
  void Receive(Bytes plaintext);
  // Sends what is due, and wakes the streams that there is room for again.
  void Advance();

  // Opens a stream. The session must be a client that HasRoom().
  [[nodiscard]] io::Handle<Stream> Open(Request request);
  void Ping();
  // Takes no new streams, and is over after the last. A server first warns its client, and goes on
  // taking requests that were on their way until that is acknowledged, or until StopListening().
  void Retire();
  void StopListening();
  // Retires it with no grace, whether or not Retire() came first. Requests that have not reached
  // the host, or the peer, are refused in a way that lets them be sent again elsewhere. Open
  // streams go on.
  void RefuseNewStreams();
  // Fails every stream. `replayable` lets unanswered requests be tried on another tunnel.
  void FailStreams(const Failure& failure, bool replayable);

  // Tells whether the peer has sent all that it must before the session can be exported.
  [[nodiscard]] bool Negotiated() const;
  // Tells whether the session and all its streams have nothing more to report.
  [[nodiscard]] bool Quiesced() const;
  [[nodiscard]] const io::List<Stream>& streams() const { return streams_; }
  // Call it only when Quiesced(). It changes nothing.
  [[nodiscard]] SessionState Export() const;
  // Call it once, before Start(), for Origin::kImport. It returns the streams in the order of the
  // state's. After a failure the session can only be destroyed. The caller deals with `unparsed`.
  [[nodiscard]] Result<std::vector<io::Handle<Stream>>> Import(const SessionState& state);

  // `assumed_limit` stands in for the peer's limit on streams until it is known.
  [[nodiscard]] bool HasRoom(std::uint32_t assumed_limit) const;
  [[nodiscard]] std::optional<std::uint32_t> peer_stream_limit() const;
  [[nodiscard]] std::size_t stream_count() const { return stream_count_; }
  // Returns the memory that holds bytes for the transport or for a stream's first reader, as of the
  // last Advance().
  [[nodiscard]] std::size_t queued() const { return queued_; }
  [[nodiscard]] Account& account() const { return account_; }
  [[nodiscard]] bool is_server() const { return server_; }
  [[nodiscard]] bool retiring() const { return retiring_; }
  // Tells whether nothing is left to send or to receive.
  [[nodiscard]] bool Over() const;
  [[nodiscard]] const std::optional<Failure>& failure() const { return failure_; }

 private:
  friend Stream;
  struct Callbacks;
  struct Deleter {
    void operator()(nghttp2_session* session) const;
  };

  // Streams call this group.
  [[nodiscard]] Host& host() const { return host_; }
  void Respond(Stream& stream, std::uint16_t status, std::string_view name, std::string_view value);
  void SubmitData(Stream& stream);
  // Returns 0 if the stream must wait, and later tells the stream when that may have changed.
  [[nodiscard]] std::size_t SendWindow(Stream& stream);
  [[nodiscard]] std::uint32_t AdvertisedWindow() const;
  // The stream's reader has taken `credit` bytes.
  void Renew(Stream& stream, std::uint32_t credit);
  void CreditConnection(std::size_t bytes);
  // Gives a new stream the window that the path needs. Returns whether that is more than it had.
  bool GiveHeadStart(Stream& stream);
  // Tells nghttp2 of the window's present size.
  void ResizeWindow(Stream& stream);
  void Abandon(Stream& stream, std::uint32_t http2_error);
  // Sends what can be sent. Does nothing from inside nghttp2.
  void Pump();

  // Parses at most one frame or header block. Returns false once the session has failed.
  [[nodiscard]] bool Parse(Bytes run);
  // Never call it from inside nghttp2, which would go on parsing a session that it has ended.
  void Terminate(std::uint32_t http2_error);
  void SendFrames();
  void Credit(Stream& stream, std::size_t bytes);
  void SubmitSettings();
  void SubmitRequests();
  void SubmitRequest(Stream& stream);
  Stream& AddStream(bool from_peer);
  void Detach(Stream& stream);
  [[nodiscard]] bool Congested() const;
  // Takes what nghttp2 returns from a call that fails only if the session cannot go on.
  void Check(std::int64_t result);
  void NoteFailure(std::string_view cause);
  // Tells the account of the first limit that ends the session.
  void NoteFatalLimit(Limit limit);
  // The session ends with that error as soon as nghttp2 has returned.
  void Refuse(std::uint32_t http2_error);
  // Counts one frame. For a frame too many it refuses the peer, and returns false.
  bool Count(TokenBucket& bucket, Rate rate, Limit limit);
  [[nodiscard]] const PeerLimits& limits() const { return context_.settings.limits; }
  void NoteReset();

  Context& context_;
  Host& host_;
  Account& account_;
  std::unique_ptr<nghttp2_session, Deleter> session_;
  io::List<Stream> streams_;
  io::List<Stream> unsubmitted_;
  io::List<Stream, AwaitsRoom> awaiting_room_;
  std::size_t stream_count_ = 0;
  std::size_t early_bytes_ = 0;  // The sum over all streams.
  std::size_t queued_ = 0;
  TokenBucket pings_;
  TokenBucket settings_;
  TokenBucket empty_frames_;
  TokenBucket peer_resets_;  // The resets that a client sends or provokes.
  std::uint32_t resets_ = 0;
  std::uint32_t refusal_ = 0;  // The HTTP/2 error with which the session is to end, if not 0.
  FrameGate gate_;
  Path path_;
  Instant started_at_;
  std::string first_frame_;  // What an imported session owes its peer.
  std::optional<Failure> failure_;
  bool server_;
  bool started_ = false;  // Before Start(), whatever nghttp2 reports is part of an import.
  bool settings_acknowledged_ = false;
  bool inside_nghttp2_ = false;
  bool peer_settings_seen_ = false;
  bool retiring_ = false;
  bool goaway_submitted_ = false;
  bool limit_noted_ = false;
};

}  // namespace culvert::hbone
