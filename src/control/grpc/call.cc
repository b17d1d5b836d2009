#include "control/grpc/call.h"

#include <grpc/byte_buffer.h>
#include <grpc/slice.h>
#include <grpc/slice_buffer.h>

#include <array>
#include <cstring>
#include <deque>
#include <utility>

#include "base/check.h"
#include "control/grpc/call_headers.h"

// NOLINTBEGIN(*-union-access): gRPC's operations and slices are C unions.
namespace culvert::control {
namespace {

// This bounds the queue to a server that has stopped reading. It holds several of our largest
// requests.
constexpr std::size_t kMaxUnsentBytes = 16 * kMiB;
// The server chooses a status's text, and we log it.
constexpr std::size_t kMaxStatusTextBytes = kKiB;

std::string_view TextOf(const grpc_slice& slice) {
  return AsText({GRPC_SLICE_START_PTR(slice), GRPC_SLICE_LENGTH(slice)});
}

class OwnedSlice : Pinned {
 public:
  explicit OwnedSlice(std::string_view text)
      : slice_(grpc_slice_from_copied_buffer(text.data(), text.size())) {}
  ~OwnedSlice() { grpc_slice_unref(slice_); }

  [[nodiscard]] grpc_slice& get() { return slice_; }

 private:
  grpc_slice slice_;
};

// Frees each piece once it is copied, so that the message is never held twice.
Message Drain(grpc_byte_buffer& buffer, bool wipe) {
  grpc_slice_buffer& slices = buffer.data.raw.slice_buffer;
  Message message(slices.length);
  std::size_t next_release = kReleaseStepBytes;
  while (slices.count > 0) {
    grpc_slice slice = grpc_slice_buffer_take_first(&slices);
    message.Append(TextOf(slice));
    if (wipe) ::explicit_bzero(GRPC_SLICE_START_PTR(slice), GRPC_SLICE_LENGTH(slice));
    grpc_slice_unref(slice);
    if (message.bytes().size() >= next_release) {
      ReturnFreeMemory();
      next_release += kReleaseStepBytes;
    }
  }
  return message;
}

CallEnd EndFor(grpc_status_code status, std::string_view text) {
  static constexpr std::array<std::string_view, 17> kNames = {"OK",
                                                              "CANCELLED",
                                                              "UNKNOWN",
                                                              "INVALID_ARGUMENT",
                                                              "DEADLINE_EXCEEDED",
                                                              "NOT_FOUND",
                                                              "ALREADY_EXISTS",
                                                              "PERMISSION_DENIED",
                                                              "RESOURCE_EXHAUSTED",
                                                              "FAILED_PRECONDITION",
                                                              "ABORTED",
                                                              "OUT_OF_RANGE",
                                                              "UNIMPLEMENTED",
                                                              "INTERNAL",
                                                              "UNAVAILABLE",
                                                              "DATA_LOSS",
                                                              "UNAUTHENTICATED"};
  const auto index = static_cast<std::size_t>(status);
  std::string cause = fmt::format("{}: {}", index < kNames.size() ? kNames.at(index) : "UNKNOWN",
                                  text.substr(0, kMaxStatusTextBytes));
  switch (status) {
    case GRPC_STATUS_OK:
      return {CallEnd::Kind::kOk, "the server ended the call"};
    case GRPC_STATUS_CANCELLED:
    case GRPC_STATUS_UNKNOWN:
    case GRPC_STATUS_DEADLINE_EXCEEDED:
    case GRPC_STATUS_UNAVAILABLE:
      return {CallEnd::Kind::kInterrupted, std::move(cause)};
    case GRPC_STATUS_RESOURCE_EXHAUSTED:
      // istiod's rate limit has the same status. The words are those of gRPC, in Go and in C.
      return {text.contains("larger than max") ? CallEnd::Kind::kTooLarge : CallEnd::Kind::kFailed,
              std::move(cause)};
    default:
      return {CallEnd::Kind::kFailed, std::move(cause)};
  }
}

// Holds all that gRPC reads or writes during an operation, so each operation keeps it alive.
class CallState : public std::enable_shared_from_this<CallState>, Pinned {
 public:
  CallState(const ChannelContext& context, std::shared_ptr<Connection> connection,
            std::string_view method, CallHandlers handlers)
      : context_(context),
        connection_(std::move(connection)),
        method_(method),
        handlers_(std::move(handlers)) {}

  ~CallState() {
    grpc_byte_buffer_destroy(sending_);
    grpc_byte_buffer_destroy(received_);
    grpc_slice_unref(status_text_);
    grpc_metadata_array_destroy(&response_headers_);
    grpc_metadata_array_destroy(&trailers_);
    if (call_ != nullptr) grpc_call_unref(call_);
  }

  void Start() {
    auto begin = [weak = weak_from_this()] {
      if (const auto self = weak.lock(); self && !self->over()) self->Begin();
    };
    if (connection_->settled()) {
      soon_ = context_.scheduler.After(Duration::zero(), begin);
    } else {
      connection_->WhenSettled(begin);
    }
  }

  void Send(std::string message) {
    if (over() || overflowed_) return;
    unsent_bytes_ += message.size() + sizeof(std::string);
    if (unsent_bytes_ > kMaxUnsentBytes) {
      overflowed_ = true;
      if (call_ != nullptr) grpc_call_cancel(call_, nullptr);
      return;
    }
    unsent_.push_back(std::move(message));
    SendNext();
  }

  void EndSending() {
    end_wanted_ = true;
    SendNext();
  }

  void Pause() { paused_ = true; }
  void Resume() {
    if (std::exchange(paused_, false) && !over()) Receive();
  }

  [[nodiscard]] bool receiving() const { return !over() && connection_->receiving(); }

  void Abandon() {
    if (over()) return;
    if (call_ != nullptr) {
      grpc_call_cancel(call_, nullptr);
      // It may be the network that made the owner give up.
      if (context_.options.unix_socket.empty()) connection_->Retire();
    }
    Detach();
  }

 private:
  [[nodiscard]] bool over() const { return connection_ == nullptr; }

  void Detach() {
    soon_.reset();
    connection_.reset();
  }

  void Finish(const CallEnd& end) {
    Detach();
    handlers_.on_end(end);
  }

  void FailUnread() {
    connection_->Retire();
    Finish({CallEnd::Kind::kFailed, "the server is not reading our requests"});
  }

  void Run(const grpc_op& op, void (CallState::*next)(bool ok)) {
    auto completion = std::make_unique<Completion>([self = shared_from_this(), next](bool ok) {
      if (!self->over() && next != nullptr) (*self.*next)(ok);
    });
    CULVERT_CHECK(grpc_call_start_batch(call_, &op, 1, completion.release(), nullptr) ==
                  GRPC_CALL_OK);
  }

  void Begin() {
    if (const auto fault = connection_->fault()) return Finish(*fault);
    if (overflowed_) return FailUnread();
    Result<std::vector<Header>> headers = MakeCallHeaders(context_.options);
    if (!headers) return Finish({CallEnd::Kind::kNotStarted, headers.error().message});
    for (const auto& [name, value] : *headers) {
      metadata_.push_back({.key = Own(name), .value = Own(value)});
    }
    call_ = grpc_channel_create_call(connection_->channel(), nullptr, GRPC_PROPAGATE_DEFAULTS,
                                     context_.queue, Own(method_), nullptr,
                                     gpr_inf_future(GPR_CLOCK_MONOTONIC), nullptr);
    grpc_op send{.op = GRPC_OP_SEND_INITIAL_METADATA};
    send.data.send_initial_metadata.count = metadata_.size();
    send.data.send_initial_metadata.metadata = metadata_.data();
    Run(send, &CallState::OnSent);
    grpc_op receive{.op = GRPC_OP_RECV_INITIAL_METADATA};
    receive.data.recv_initial_metadata.recv_initial_metadata = &response_headers_;
    Run(receive, nullptr);
    Receive();
  }

  // Returns a slice that is released with this object.
  grpc_slice Own(std::string_view text) { return slices_.emplace_back(text).get(); }

  // After a failure nothing more is sent; the status will say why.
  void OnSent(bool ok) {
    grpc_byte_buffer_destroy(std::exchange(sending_, nullptr));
    may_send_ = ok;
    SendNext();
  }

  void SendNext() {
    if (over() || !may_send_ || (unsent_.empty() && !end_wanted_)) return;
    may_send_ = false;
    if (unsent_.empty()) return Run({.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT}, nullptr);
    sending_ = grpc_raw_byte_buffer_create(&OwnedSlice(unsent_.front()).get(), 1);
    unsent_bytes_ -= unsent_.front().size() + sizeof(std::string);
    unsent_.pop_front();
    grpc_op send{.op = GRPC_OP_SEND_MESSAGE};
    send.data.send_message.send_message = sending_;
    Run(send, &CallState::OnSent);
  }

  void Receive() {
    grpc_op receive{.op = GRPC_OP_RECV_MESSAGE};
    receive.data.recv_message.recv_message = &received_;
    Run(receive, &CallState::OnReceived);
  }

  void OnReceived(bool ok) {
    if (!ok || received_ == nullptr) return AwaitStatus();
    // A SPIRE agent sends private keys.
    Message message = Drain(*received_, /*wipe=*/!context_.options.unix_socket.empty());
    grpc_byte_buffer_destroy(std::exchange(received_, nullptr));
    connection_->OnMessageDelivered(message.bytes().size());
    handlers_.on_message(std::move(message));
    if (!over() && !paused_) Receive();
  }

  void AwaitStatus() {
    grpc_op receive{.op = GRPC_OP_RECV_STATUS_ON_CLIENT};
    receive.data.recv_status_on_client.trailing_metadata = &trailers_;
    receive.data.recv_status_on_client.status = &status_;
    receive.data.recv_status_on_client.status_details = &status_text_;
    Run(receive, &CallState::OnStatus);
  }

  void OnStatus(bool /*ok*/) {
    if (overflowed_) return FailUnread();
    const CallEnd end = connection_->fault().value_or(EndFor(status_, TextOf(status_text_)));
    if (end.kind == CallEnd::Kind::kInterrupted) connection_->Retire();
    Finish(end);
  }

  const ChannelContext& context_;
  std::shared_ptr<Connection> connection_;  // It is null once the call is over.
  std::string method_;
  CallHandlers handlers_;
  std::unique_ptr<Pending> soon_;
  grpc_call* call_ = nullptr;

  std::deque<OwnedSlice> slices_;
  std::vector<grpc_metadata> metadata_;
  std::deque<std::string> unsent_;
  std::size_t unsent_bytes_ = 0;
  grpc_byte_buffer* sending_ = nullptr;
  bool may_send_ = false;
  bool end_wanted_ = false;
  bool overflowed_ = false;

  grpc_metadata_array response_headers_{};
  grpc_byte_buffer* received_ = nullptr;
  bool paused_ = false;
  grpc_metadata_array trailers_{};
  grpc_status_code status_ = GRPC_STATUS_UNKNOWN;
  grpc_slice status_text_ = grpc_empty_slice();
};

class GrpcCall final : public Call {
 public:
  explicit GrpcCall(std::shared_ptr<CallState> state) : state_(std::move(state)) {
    state_->Start();
  }
  ~GrpcCall() override { state_->Abandon(); }

  void Send(std::string message) override { state_->Send(std::move(message)); }
  void EndSending() override { state_->EndSending(); }
  void Pause() override { state_->Pause(); }
  void Resume() override { state_->Resume(); }
  [[nodiscard]] bool receiving() const override { return state_->receiving(); }

 private:
  std::shared_ptr<CallState> state_;
};

}  // namespace

std::unique_ptr<Call> StartGrpcCall(const ChannelContext& context,
                                    std::shared_ptr<Connection> connection, std::string_view method,
                                    CallHandlers handlers) {
  return std::make_unique<GrpcCall>(
      std::make_shared<CallState>(context, std::move(connection), method, std::move(handlers)));
}

}  // namespace culvert::control
// NOLINTEND(*-union-access)
