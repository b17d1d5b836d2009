#include "dns/tcp_server.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/log.h"
#include "inpod/sockets.h"
#include "io/socket.h"

namespace culvert::dns {
namespace {

constexpr std::size_t kQueryReadBytes = kKiB;
// A pod may choose a resolver that never finishes the longest answers, or may never read them.
constexpr Resources kConnectionResources{.sockets = 1, .kib = 64 * kMaxPipelinedQueries};

std::optional<SocketAddress> RedirectedFrom(int fd, Family family) {
  const Result<SocketAddress> original = inpod::OriginalDestination(fd, family);
  const Result<SocketAddress> local = inpod::LocalAddress(fd);
  if (!original || !local || *original == *local) return std::nullopt;
  return *original;
}

}  // namespace

// Replies go out as they become ready, in any order (RFC 7766, 6.2.1.1).
class TcpServer::Connection final : Pinned, io::Channel::Listener, ZoneTransfer::Client {
 public:
  Connection(TcpServer& server, Connections::iterator place, UniqueFd fd, Family family)
      : server_(server),
        place_(place),
        resolver_(RedirectedFrom(fd.get(), family)),
        socket_(io::Socket::Adopt(loop(), std::move(fd))),
        transfer_(server.origin_, *this),
        requests_(server.context_, server.origin_),
        timer_(loop(), [this] { OnTimeout(); }),
        idle_since_(loop().now()) {
    socket_->Listen(*this);
    Pace();
  }
  ~Connection() override {
    socket_->Finish();
    server_.origin_.account.Return(kConnectionResources);
  }

  [[nodiscard]] bool owed_reply() const { return requests_.size() > 0 || transfer_.open(); }

 private:
  [[nodiscard]] io::Loop& loop() const { return server_.context_.loop; }
  [[nodiscard]] bool HasRoom() const {
    return requests_.size() < kMaxPipelinedQueries && socket_->Backlog() == 0 &&
           !transfer_.has_unsent_query() && !transfer_.ended();
  }

  void OnData(MutableBytes data) override {
    if (received_.empty()) query_began_ = loop().now();
    received_.insert(received_.end(), data.begin(), data.end());
    Advance();
  }
  void OnEnd() override {
    ended_ = true;
    Advance();
  }
  void OnWritable() override { Advance(); }
  void OnFailed(const Failure& /*failure*/) override { Close(); }

  void OnTransferMessage(const Message& message) override {
    socket_->Write(Framed(message));
    idle_since_ = loop().now();
  }
  void OnTransferProgress() override { Advance(); }

  void OnReply(const Message& reply) {
    if (!reply.empty()) socket_->Write(Framed(reply));
    idle_since_ = loop().now();
    Advance();
  }

  void Advance() {
    while (HasRoom()) {
      std::optional<Message> query = TakeFrame(received_);
      if (!query) break;
      const Instant began = std::exchange(query_began_, loop().now());
      requests_.Add(std::move(*query),
                    {Transport::kTcp, began, [this] { return resolver_; }, &transfer_},
                    [this](const Message& reply) { OnReply(reply); });
      server_.connections_.splice(server_.connections_.end(), server_.connections_, place_);
    }
    if (ended_ && requests_.size() == 0 && HasRoom()) transfer_.Finish();
    // The server's close is passed on, or a client would wait for the rest of a broken transfer.
    if ((ended_ || transfer_.ended()) && !owed_reply() && socket_->Backlog() == 0) return Close();
    Pace();
  }

  void Pace() {
    socket_->Pace(HasRoom() ? kQueryReadBytes : 0, 0);
    const Options& options = server_.context_.options;
    transfer_.Pace(socket_->Backlog() == 0);
    if (requests_.size() > 0) return timer_.Cancel();  // Each has a deadline of its own.
    if (transfer_.open() || transfer_.ended()) {
      return timer_.StartAt(idle_since_ + options.transfer_idle_timeout);
    }
    // Counted from a query's first byte, so that trickling the rest gains no time.
    timer_.StartAt(received_.empty() ? idle_since_ + options.tcp_idle_timeout
                                     : query_began_ + options.query_timeout);
  }

  void OnTimeout() {
    if (!received_.empty()) server_.origin_.account.OnLimit(Limit::kTcpQueryTime);
    Close();
  }

  void Close() { server_.connections_.erase(place_); }

  TcpServer& server_;
  Connections::iterator place_;
  std::optional<SocketAddress> resolver_;
  io::Handle<io::Socket> socket_;
  ZoneTransfer transfer_;
  Requests requests_;
  io::Timer timer_;
  Message received_;
  Instant idle_since_;
  Instant query_began_;
  bool ended_ = false;
};

TcpServer::TcpServer(Context& context, Origin& origin, std::vector<UniqueFd> listeners)
    : context_(context), origin_(origin) {
  for (UniqueFd& listener : listeners) {
    acceptors_.emplace_back(
        context.loop, std::move(listener),
        [this](UniqueFd socket, const SocketAddress& peer) { OnAccept(std::move(socket), peer); });
  }
}

TcpServer::~TcpServer() = default;

void TcpServer::OnAccept(UniqueFd socket, const SocketAddress& peer) {
  if (connections_.size() >= kMaxTcpConnections) {
    origin_.account.OnLimit(Limit::kTcpConnections);
    if (!std::exchange(warned_full_, true)) {
      log::Warn(log::kDns, "{}/{} has {} DNS connections open; idle ones now make way for new ones",
                origin_.pod->ns(), origin_.pod->name(), kMaxTcpConnections);
    }
    const auto idle = std::ranges::find_if_not(connections_, &Connection::owed_reply);
    if (idle == connections_.end()) return;
    connections_.erase(idle);
  }
  if (!origin_.account.Take(kConnectionResources)) return;
  const auto place = connections_.emplace(connections_.end());
  *place = std::make_unique<Connection>(*this, place, std::move(socket), peer.ip.family());
}

}  // namespace culvert::dns
