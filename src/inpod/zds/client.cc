#include "inpod/zds/client.h"

#include <sys/socket.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <cerrno>
#include <optional>
#include <utility>

#include "base/backoff.h"
#include "base/log.h"
#include "base/unix_socket.h"

namespace culvert::inpod {
namespace {

constexpr Duration kFirstReconnectWait = std::chrono::milliseconds(20);

// The agent waits for each ack, so a socket with no room for one has a peer that does not read.
Result<> SendPacket(int socket, std::string_view packet) {
  if (::send(socket, packet.data(), packet.size(), MSG_NOSIGNAL | MSG_DONTWAIT) < 0) {
    return FailErrno("send", errno);
  }
  return {};
}

Result<UniqueFd> DialAgent(const std::string& path) {
  const std::optional<UnixAddress> address = UnixAddress::FromPath(path);
  if (!address) return FailErrno("connect", ENAMETOOLONG);
  UniqueFd fd(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) return FailErrno("create socket", errno);
  if (::connect(fd.get(), address->get(), address->length) < 0) {
    return FailErrno("connect", errno);
  }
  if (const Result<> sent = SendPacket(fd.get(), EncodeZdsHello()); !sent) {
    return std::unexpected(sent.error());
  }
  return fd;
}

}  // namespace

// Apart from the retry timer, a connection waits for one thing at a time: a packet, a stop or a
// reconnect.
class ZdsClient::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(boost::asio::io_context& io, std::string path, PodRegistry& registry)
      : path_(std::move(path)), registry_(registry), socket_(io), reconnect_(io), retry_(io) {}

  [[nodiscard]] bool synced() const { return socket_.is_open() && !registry_.in_snapshot(); }

  void Connect() {
    Result<UniqueFd> fd = DialAgent(path_);
    if (!fd) return Reconnect(fd.error().message);
    boost::system::error_code error;
    static_cast<void>(socket_.assign(fd->get(), error));
    if (error) return Reconnect(error.message());
    static_cast<void>(fd->Release());
    log::Info(log::kInpod, "connected to the node agent at {}", path_);
    last_failure_.clear();
    registry_.BeginSnapshot();
    AwaitPacket();
  }

 private:
  // Returns a completion handler that does nothing once the client is gone.
  auto Then(void (Connection::*step)()) {
    return [weak = weak_from_this(), step](const boost::system::error_code& /*error*/) {
      if (const std::shared_ptr<Connection> self = weak.lock()) (*self.*step)();
    };
  }

  void Reconnect(const std::string& cause) {
    boost::system::error_code ignored;
    static_cast<void>(socket_.close(ignored));
    // A restart of the agent is routine, but an agent that stays away deserves a warning.
    const bool routine = !backoff_.at_cap();
    if (std::exchange(last_failure_, cause) != cause) {
      log::At(routine ? log::Level::kInfo : log::Level::kWarn, log::kInpod,
              "waiting for the node agent at {}: {}", path_, cause);
    }
    reconnect_.expires_after(backoff_.Next());
    reconnect_.async_wait(Then(&Connection::Connect));
    if (routine && backoff_.at_cap()) last_failure_.clear();
  }

  void AwaitPacket() {
    socket_.async_wait(boost::asio::posix::descriptor_base::wait_read, Then(&Connection::Read));
  }

  void Read() {
    Result<ZdsPacket> packet = ReceiveZdsPacket(socket_.native_handle());
    if (!packet) {
      const int code = packet.error().code;
      return code == EAGAIN || code == EINTR ? AwaitPacket() : Reconnect(packet.error().message);
    }
    if (packet->bytes.empty()) return Reconnect("it closed the connection");
    Result<ZdsRequest> request = DecodeZdsRequest(std::move(*packet));
    if (!request) return RefuseUnreadable(request.error().message);

    const Result<> applied = registry_.Apply(std::move(*request));
    if (synced()) backoff_.Reset();
    if (!applied) ScheduleRetry();
    // The ack of a removal tells the agent that the pod's sockets are closed.
    registry_.WhenSettled(
        [weak = weak_from_this(), error = applied ? "" : applied.error().message] {
          if (const std::shared_ptr<Connection> self = weak.lock()) self->Acknowledge(error);
        });
  }

  // A fresh snapshot recovers whatever a live request meant. Within a snapshot, starting over would
  // meet the same entry for ever.
  void RefuseUnreadable(const std::string& cause) {
    log::Warn(log::kInpod, "refusing a message from the node agent: {}", cause);
    if (registry_.in_snapshot()) {
      registry_.DistrustSnapshot();
      return Acknowledge(cause);
    }
    static_cast<void>(SendPacket(socket_.native_handle(), EncodeZdsAck(cause)));
    Reconnect("asking for a new snapshot");
  }

  void Acknowledge(std::string_view error) {
    const Result<> sent = SendPacket(socket_.native_handle(), EncodeZdsAck(error));
    return sent ? AwaitPacket() : Reconnect(sent.error().message);
  }

  void ScheduleRetry() {
    if (retry_scheduled_ || registry_.stats().pending == 0) return;
    retry_scheduled_ = true;
    retry_.expires_after(kPodRetryInterval);
    retry_.async_wait(Then(&Connection::Retry));
  }

  void Retry() {
    retry_scheduled_ = false;
    registry_.RetryPending();
    ScheduleRetry();
  }

  std::string path_;
  PodRegistry& registry_;
  boost::asio::posix::stream_descriptor socket_;
  boost::asio::steady_timer reconnect_;
  boost::asio::steady_timer retry_;
  Backoff backoff_{kFirstReconnectWait, kMaxReconnectWait};
  std::string last_failure_;
  bool retry_scheduled_ = false;
};

ZdsClient::ZdsClient(boost::asio::io_context& io, std::string socket_path, PodRegistry& registry)
    : connection_(std::make_shared<Connection>(io, std::move(socket_path), registry)) {
  connection_->Connect();
}

ZdsClient::~ZdsClient() = default;

bool ZdsClient::synced() const { return connection_->synced(); }

}  // namespace culvert::inpod
