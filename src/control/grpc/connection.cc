#include "control/grpc/connection.h"

#include <grpc/compression.h>
#include <grpc/grpc_posix.h>
#include <grpc/grpc_security.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "control/grpc/tls_bridge.h"

namespace culvert::control {
namespace {

// This is each call's flow-control window. It fills a gigabit link at 30 ms.
constexpr std::size_t kWindowBytes = 4 * kMiB;
// Each message comes with at least an HTTP/2 frame header and gRPC's prefix.
constexpr std::size_t kFramingBytes = 9 + 5;
// This is more than the pings and window updates that come between two messages of a resend.
constexpr std::size_t kControlFrameBytes = kKiB;

// NOLINTBEGIN(*-const-cast, *-union-access): gRPC copies its arguments.
grpc_arg NumberArg(const char* key, std::uint64_t value) {
  grpc_arg arg{.type = GRPC_ARG_INTEGER, .key = const_cast<char*>(key)};
  arg.value.integer =
      static_cast<int>(std::min<std::uint64_t>(value, std::numeric_limits<int>::max()));
  return arg;
}

grpc_arg TextArg(const char* key, const char* value) {
  grpc_arg arg{.type = GRPC_ARG_STRING, .key = const_cast<char*>(key)};
  arg.value.string = const_cast<char*>(value);
  return arg;
}
// NOLINTEND(*-const-cast, *-union-access)

// Zero becomes the largest value, which gRPC takes as "never".
grpc_arg TimeArg(const char* key, Duration time) {
  const auto count = std::chrono::ceil<std::chrono::milliseconds>(time).count();
  return NumberArg(key,
                   static_cast<std::uint64_t>(count > 0 ? count : std::numeric_limits<int>::max()));
}

grpc_channel* ChannelOver(UniqueFd socket, const ChannelOptions& options) {
  const bool local = !options.unix_socket.empty();
  const std::string authority = local ? "localhost" : options.server.ToString();
  std::array args = {
      TextArg(GRPC_ARG_DEFAULT_AUTHORITY, authority.c_str()),
      TextArg(GRPC_ARG_HTTP2_SCHEME, local ? "http" : "https"),
      NumberArg(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, options.max_message_bytes),
      NumberArg(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1U << GRPC_COMPRESS_NONE),
      // A compressed message could outgrow every limit here.
      NumberArg(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0),
      NumberArg(GRPC_ARG_HTTP2_BDP_PROBE, 0),
      NumberArg(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kWindowBytes),
      TimeArg(GRPC_ARG_KEEPALIVE_TIME_MS, options.ping_interval),
      TimeArg(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, options.ping_timeout),
      NumberArg(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0),  // Zero is no limit. xDS is mostly idle.
      NumberArg(GRPC_ARG_ENABLE_CHANNELZ, 0),
  };
  const grpc_channel_args all{.num_args = args.size(), .args = args.data()};
  // "Insecure" describes only the socket pair.
  grpc_channel_credentials* credentials = grpc_insecure_credentials_create();
  grpc_channel* channel =
      grpc_channel_create_from_fd(authority.c_str(), socket.Release(), credentials, &all);
  grpc_channel_credentials_release(credentials);
  return channel;
}

}  // namespace

Connection::Connection(const ChannelContext& context)
    : context_(context), first_address_(context.next_address++) {
  Result<std::unique_ptr<Pending>> bridge = OpenBridge();
  if (!bridge) {
    Settle(std::unexpected(bridge.error()));
    return;
  }
  bridge_ = *std::move(bridge);
  if (context_.options.unix_socket.empty()) {
    StartTimeout(context_.options.lookup_timeout, "looking up the name");
  } else {
    StartTimeout(context_.options.connect_timeout, "connecting");
  }
}

Connection::~Connection() {
  if (channel_ != nullptr) grpc_channel_destroy(channel_);
}

Result<std::unique_ptr<Pending>> Connection::OpenBridge() {
  BridgeHandlers handlers{
      .on_found = [this] { StartTimeout(context_.options.connect_timeout, "connecting"); },
      .on_open = [this](Result<UniqueFd> socket) { shared_from_this()->Settle(std::move(socket)); },
      .admit = [this](std::size_t bytes) { return Admit(bytes); },
  };
  const ChannelOptions& options = context_.options;
  if (!options.unix_socket.empty()) {
    return OpenUnixBridge(context_.io, options.unix_socket, std::move(handlers));
  }
  Result<SslPtr> session = context_.trust.NewSession();
  if (!session) return std::unexpected(session.error());
  return OpenTlsBridge(context_.io, options, first_address_, *std::move(session),
                       std::move(handlers));
}

void Connection::StartTimeout(Duration limit, std::string_view activity) {
  deadline_ = context_.scheduler.After(limit, [this, activity] {
    const std::shared_ptr<Connection> self = shared_from_this();
    bridge_.reset();
    Settle(Fail("timed out while {}", activity));
  });
}

void Connection::Settle(Result<UniqueFd> socket) {
  deadline_.reset();
  const ChannelOptions& options = context_.options;
  if (socket) {
    context_.next_address = first_address_;
    channel_ = ChannelOver(*std::move(socket), options);
  } else {
    const std::string server =
        options.unix_socket.empty() ? options.server.ToString() : options.unix_socket;
    fault_ = {CallEnd::Kind::kNotStarted, fmt::format("{}: {}", server, socket.error().message)};
  }
  for (auto& task : std::exchange(waiting_, {})) task();
}

std::size_t Connection::CallCount() const {
  return static_cast<std::size_t>(weak_from_this().use_count());
}

void Connection::OnMessageDelivered(std::size_t bytes) {
  // The rest may be another call's message. With no other call, starting afresh keeps pings and
  // framing from adding up.
  undelivered_bytes_ -=
      CallCount() > 1 ? std::min(undelivered_bytes_, bytes + kFramingBytes) : undelivered_bytes_;
}

bool Connection::receiving() const { return undelivered_bytes_ > kControlFrameBytes; }

// gRPC would gather up to 4 GiB before refusing a message, so the bytes are counted on their way.
bool Connection::Admit(std::size_t bytes) {
  undelivered_bytes_ += bytes;
  const std::size_t limit = context_.options.max_message_bytes;
  // One window for what follows the message, and one for framing.
  if (undelivered_bytes_ <= CallCount() * (limit + (2 * kWindowBytes))) return true;
  fault_ = {CallEnd::Kind::kTooLarge,
            fmt::format("the server sent a message larger than the limit of {} bytes", limit)};
  return false;
}

}  // namespace culvert::control
