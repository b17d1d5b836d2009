#include "hbone/session.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <utility>

#include "base/check.h"
#include "hbone/session_callbacks.h"

namespace culvert::hbone {
namespace {

// Other servers end a tunnel, with all its streams, at about 1,000 resets. A client moves on well
// before that, which leaves room for the streams that are still open to be reset too.
constexpr std::uint32_t kResetsBeforeRetiring = 500;

// The setter is looked up by name, because the library that is loaded may be newer than the
// headers.
void LiftRateLimit(nghttp2_option* options, const char* setter_name) {
  using Setter = void (*)(nghttp2_option*, std::uint64_t burst, std::uint64_t per_second);
  // NOLINTNEXTLINE(*-reinterpret-cast): dlsym returns functions as data.
  const auto setter = reinterpret_cast<Setter>(::dlsym(RTLD_DEFAULT, setter_name));
  if (setter != nullptr) setter(options, UINT64_MAX, UINT64_MAX);
}

std::shared_ptr<nghttp2_option> MakeOptions(bool server) {
  nghttp2_option* options = nullptr;
  CULVERT_CHECK(nghttp2_option_new(&options) == 0);
  nghttp2_option_set_no_auto_window_update(options, 1);
  nghttp2_option_set_no_closed_streams(options, 1);
  // With no header tables, a session has no compression state to hold or to hand over.
  nghttp2_option_set_max_deflate_dynamic_table_size(options, 0);
  // nghttp2 would allow no DATA after a 204, even to CONNECT, so a client checks responses itself.
  nghttp2_option_set_no_http_messaging(options, server ? 0 : 1);
  // Our own limits stand in for these two, and are the same on every version. The glitch limit, new
  // in 1.67, counts frames that were in flight when we reset their stream. An honest peer can have
  // any number of those.
  LiftRateLimit(options, "nghttp2_option_set_stream_reset_rate_limit");
  LiftRateLimit(options, "nghttp2_option_set_glitch_rate_limit");
  return {options, nghttp2_option_del};
}

const nghttp2_option* SessionOptions(bool server) {
  static const auto kForServers = MakeOptions(/*server=*/true);
  static const auto kForClients = MakeOptions(/*server=*/false);
  return server ? kForServers.get() : kForClients.get();
}

// A header list that points into its callers' strings, which nghttp2 copies.
class FieldList {
 public:
  // An empty value is left out. Values are not indexed, and names are static.
  void Add(std::string_view name, std::string_view value) {
    if (value.empty()) return;
    fields_.at(count_++) = {Unconst(name), Unconst(value), name.size(), value.size(),
                            NGHTTP2_NV_FLAG_NO_COPY_NAME};
  }

  [[nodiscard]] const nghttp2_nv* data() const { return fields_.data(); }
  [[nodiscard]] std::size_t size() const { return count_; }

 private:
  static std::uint8_t* Unconst(std::string_view text) {
    return const_cast<std::uint8_t*>(AsBytes(text).data());  // NOLINT(*-const-cast): only read.
  }

  std::array<nghttp2_nv, 6> fields_{};
  std::size_t count_ = 0;
};

}  // namespace

void Session::Deleter::operator()(nghttp2_session* session) const { nghttp2_session_del(session); }

Session::Session(Context& context, Host& host, bool server, Account& account, Origin origin)
    : context_(context),
      host_(host),
      account_(account),
      gate_(server && origin == Origin::kNew ? NGHTTP2_CLIENT_MAGIC_LEN : 0),
      server_(server) {
  nghttp2_session* raw = nullptr;
  const auto make = server ? nghttp2_session_server_new2 : nghttp2_session_client_new2;
  CULVERT_CHECK(make(&raw, Callbacks::Table(), this, SessionOptions(server)) == 0);
  session_.reset(raw);
  if (origin == Origin::kNew) SubmitSettings();
}

Session::~Session() {
  CULVERT_CHECK(!inside_nghttp2_);
  if (stream_count_ > 0) {
    FailStreams(Failure::Local(Reason::kUnreachable, "the tunnel was closed"),
                /*replayable=*/false);
  }
  account_.OnQueued(queued_, 0);
}

void Session::SubmitSettings() {
  const Settings& settings = context_.settings;
  const auto entries = std::to_array<nghttp2_settings_entry>({
      {NGHTTP2_SETTINGS_HEADER_TABLE_SIZE, 0},
      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, ReceiveWindow::InitialSize(settings)},
      {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, settings.max_frame},
      {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE,
       server_ ? limits().request_header_bytes : limits().response_header_bytes},
      {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
      server_ ? nghttp2_settings_entry{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, limits().streams}
              : nghttp2_settings_entry{NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
  });
  Check(nghttp2_submit_settings(session_.get(), NGHTTP2_FLAG_NONE, entries.data(), entries.size()));
  Check(nghttp2_session_set_local_window_size(
      session_.get(), NGHTTP2_FLAG_NONE, 0, static_cast<std::int32_t>(settings.connection_window)));
}

void Session::Start() {
  started_ = true;
  started_at_ = context_.loop.now();
  if (!first_frame_.empty()) host_.Send(AsBytes(std::exchange(first_frame_, {})), {});
  // One request goes with the preface. The rest wait to learn how many the peer takes.
  if (!unsubmitted_.empty()) SubmitRequest(io::PopFront(unsubmitted_));
  host_.Schedule();
}

void Session::Receive(Bytes plaintext) {
  if (!failure_) gate_.Pass(plaintext, [this](Bytes run) { return Parse(run); });
}

bool Session::Parse(Bytes run) {
  const std::size_t unsent_frames = nghttp2_session_get_outbound_queue_size(session_.get());
  CULVERT_CHECK(!std::exchange(inside_nghttp2_, true));
  Check(nghttp2_session_mem_recv(session_.get(), run.data(), run.size()));
  inside_nghttp2_ = false;
  // A GOAWAY on its way out is the only sign that nghttp2 has refused the peer. Some versions would
  // parse the next frame all the same, and then fail an assertion.
  const bool replied = nghttp2_session_get_outbound_queue_size(session_.get()) > unsent_frames;
  if (refusal_ != 0 || replied) Pump();
  return !failure_;
}

void Session::Terminate(std::uint32_t http2_error) {
  CULVERT_CHECK(!inside_nghttp2_);
  Check(nghttp2_session_terminate_session(session_.get(), http2_error));
}

void Session::Advance() {
  if (peer_settings_seen_) SubmitRequests();
  if (!server_ && retiring_ && stream_count_ == 0 && !std::exchange(goaway_submitted_, true)) {
    Pump();  // This sends the last stream's reset.
    Terminate(NGHTTP2_NO_ERROR);
  }
  Pump();
  const std::size_t backlog = host_.TransportBacklog();
  const std::size_t held = host_.TransportFootprint() + early_bytes_ + gate_.footprint();
  if (held != queued_) account_.OnQueued(std::exchange(queued_, held), held);
  if (backlog > limits().unread_bytes) {
    NoteFatalLimit(Limit::kUnreadReplies);
    NoteFailure("the peer sends and does not read");
  }
  if (awaiting_room_.empty() || Congested()) return;
  while (!awaiting_room_.empty()) io::PopFront(awaiting_room_).NoteWritable();
}

void Session::Pump() {
  if (!started_ || inside_nghttp2_ || failure_) return;
  if (refusal_ == 0) SendFrames();
  // Sending can bring a refusal too.
  if (refusal_ == 0 || failure_) return;
  Terminate(refusal_);
  SendFrames();
}

void Session::SendFrames() {
  inside_nghttp2_ = true;
  ssize_t size = 0;
  do {
    const std::uint8_t* frame = nullptr;
    size = nghttp2_session_mem_send(session_.get(), &frame);
    if (size > 0) host_.Send({frame, static_cast<std::size_t>(size)}, {});
  } while (size > 0);
  inside_nghttp2_ = false;
  Check(size);
}

io::Handle<Stream> Session::Open(Request request) {
  Stream& stream = AddStream(/*from_peer=*/false);
  stream.opening_->request = std::move(request);
  GiveHeadStart(stream);
  unsubmitted_.push_back(stream);
  host_.Schedule();
  return io::Handle<Stream>(&stream);
}

void Session::SubmitRequests() {
  const std::uint32_t limit = peer_stream_limit().value_or(0);
  if (limit == 0 && !server_) retiring_ = true;
  // No request waits for a free place. The latest are sent back to find another tunnel.
  while (!unsubmitted_.empty() && stream_count_ > limit) {
    Stream& stream = unsubmitted_.back();
    Detach(stream);
    stream.FailUnprocessed("the peer takes no more streams on the tunnel");
  }
  while (!unsubmitted_.empty()) SubmitRequest(io::PopFront(unsubmitted_));
}

void Session::SubmitRequest(Stream& stream) {
  streams_.push_back(stream);
  const Request& request = stream.opening_->request;
  FieldList fields;
  fields.Add(":method", request.method);
  fields.Add(":authority", request.authority);
  fields.Add("baggage", request.baggage);
  fields.Add("forwarded", request.forwarded);
  fields.Add("traceparent", request.traceparent);
  fields.Add("x-forwarded-network", request.forwarded_network);
  const std::int32_t id = nghttp2_submit_headers(session_.get(), NGHTTP2_FLAG_NONE, -1, nullptr,
                                                 fields.data(), fields.size(), &stream);
  if (id > 0) {
    stream.id_ = id;
    return;
  }
  // Stream ids have run out.
  retiring_ = true;
  Detach(stream);
  stream.FailUnprocessed(nghttp2_strerror(id));
}

void Session::Respond(Stream& stream, std::uint16_t status, std::string_view name,
                      std::string_view value) {
  const std::string digits = std::to_string(status);
  FieldList fields;
  fields.Add(":status", digits);
  fields.Add(name, value);
  const std::uint8_t flags = stream.finish_asked_ ? NGHTTP2_FLAG_END_STREAM : NGHTTP2_FLAG_NONE;
  Check(nghttp2_submit_headers(session_.get(), flags, stream.id_, nullptr, fields.data(),
                               fields.size(), nullptr));
  host_.Schedule();
}

void Session::SubmitData(Stream& stream) {
  const nghttp2_data_provider provider{.source = {}, .read_callback = Callbacks::MeasureData};
  Check(nghttp2_submit_data(session_.get(), NGHTTP2_FLAG_END_STREAM, stream.id_, &provider));
  host_.Schedule();
}

bool Session::Congested() const {
  return host_.TransportCongested() || nghttp2_session_get_remote_window_size(session_.get()) <= 0;
}

std::size_t Session::SendWindow(Stream& stream) {
  if (Congested()) {
    if (!stream.io::ListHook<AwaitsRoom>::is_linked()) awaiting_room_.push_back(stream);
    return 0;
  }
  const std::int32_t window =
      nghttp2_session_get_stream_remote_window_size(session_.get(), stream.id_);
  return static_cast<std::size_t>(std::max(window, 0));
}

void Session::Abandon(Stream& stream, std::uint32_t http2_error) {
  if (stream.id_ != 0) {
    Check(nghttp2_submit_rst_stream(session_.get(), NGHTTP2_FLAG_NONE, stream.id_, http2_error));
    NoteReset();
    host_.Schedule();
  }
  Detach(stream);
}

void Session::Ping() {
  Check(nghttp2_submit_ping(session_.get(), NGHTTP2_FLAG_NONE, nullptr));
  host_.Schedule();
}

// RFC 9113, section 6.8: the PING's round trip flushes out the requests that were in flight.
void Session::Retire() {
  if (std::exchange(retiring_, true)) return;
  host_.Schedule();
  if (!server_) return;
  Check(nghttp2_submit_shutdown_notice(session_.get()));
  Pump();  // Otherwise the PING, which is urgent, would overtake the warning.
  Check(nghttp2_submit_ping(session_.get(), NGHTTP2_FLAG_NONE, Callbacks::kRetirementPing.data()));
}

void Session::StopListening() {
  if (!server_ || std::exchange(goaway_submitted_, true)) return;
  Check(nghttp2_submit_goaway(session_.get(), NGHTTP2_FLAG_NONE,
                              nghttp2_session_get_last_proc_stream_id(session_.get()),
                              NGHTTP2_NO_ERROR, nullptr, 0));
  host_.Schedule();
}

void Session::RefuseNewStreams() {
  retiring_ = true;
  streams_.splice(streams_.end(), unsubmitted_);
  for (auto next = streams_.begin(); next != streams_.end();) {
    Stream& stream = *next++;
    // nghttp2 knows a client's stream only once its request has been sent.
    const bool is_new = server_
                            ? stream.unannounced()
                            : nghttp2_session_find_stream(session_.get(), stream.id_) == nullptr;
    if (stream.id_ != 0 && !is_new) continue;
    Abandon(stream, NGHTTP2_REFUSED_STREAM);
    stream.FailUnprocessed("the tunnel takes no more streams");
  }
  StopListening();
  host_.Schedule();
}

void Session::FailStreams(const Failure& failure, bool replayable) {
  retiring_ = true;
  streams_.splice(streams_.end(), unsubmitted_);
  while (!streams_.empty()) {
    Stream& stream = streams_.front();
    Detach(stream);
    Failure own = failure;
    if (replayable && stream.awaiting_response()) own.retry = Retry::kOtherTunnel;
    stream.Fail(std::move(own));
  }
}

bool Session::HasRoom(std::uint32_t assumed_limit) const {
  const std::uint32_t limit =
      std::min(context_.settings.max_pooled_streams, peer_stream_limit().value_or(assumed_limit));
  return !retiring_ && !failure_ && stream_count_ < limit;
}

std::optional<std::uint32_t> Session::peer_stream_limit() const {
  if (!peer_settings_seen_) return std::nullopt;
  return nghttp2_session_get_remote_settings(session_.get(),
                                             NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
}

bool Session::Over() const {
  return nghttp2_session_want_read(session_.get()) == 0 &&
         nghttp2_session_want_write(session_.get()) == 0;
}

Stream& Session::AddStream(bool from_peer) {
  ++stream_count_;
  return *new Stream(context_, this, from_peer);
}

void Session::Detach(Stream& stream) {
  // It fails, harmlessly, for a stream that nghttp2 has already forgotten.
  if (stream.id_ != 0) nghttp2_session_set_stream_user_data(session_.get(), stream.id_, nullptr);
  CreditConnection(stream.window_.TakeWithheld(kMaxWindowBytes));
  stream.io::ListHook<Stream>::unlink();
  stream.io::ListHook<AwaitsRoom>::unlink();
  stream.session_ = nullptr;
  early_bytes_ -= stream.early_.footprint();
  --stream_count_;
  if (retiring_) host_.Schedule();
}

void Session::Check(std::int64_t result) {
  if (result >= 0) return;
  if (result == NGHTTP2_ERR_TOO_MANY_CONTINUATIONS) NoteFatalLimit(Limit::kContinuations);
  NoteFailure(nghttp2_strerror(static_cast<int>(result)));
}

void Session::NoteFatalLimit(Limit limit) {
  if (!std::exchange(limit_noted_, true)) account_.OnLimit(limit);
}

void Session::Refuse(std::uint32_t http2_error) {
  if (refusal_ == 0) refusal_ = http2_error;
}

bool Session::Count(TokenBucket& bucket, Rate rate, Limit limit) {
  if (bucket.Take(rate, context_.loop.now())) return true;
  NoteFatalLimit(limit);
  Refuse(NGHTTP2_ENHANCE_YOUR_CALM);
  return false;
}

void Session::NoteReset() {
  if (!server_ && ++resets_ >= kResetsBeforeRetiring) retiring_ = true;
}

void Session::NoteFailure(std::string_view cause) {
  if (!failure_) failure_ = Failure::OfPeer(Reason::kProtocol, fmt::format("h2 failed: {}", cause));
  host_.Schedule();
}

}  // namespace culvert::hbone
