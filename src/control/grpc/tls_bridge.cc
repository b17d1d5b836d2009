#include "control/grpc/tls_bridge.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/write.hpp>
#include <cerrno>
#include <cstring>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/unix_socket.h"
#include "control/grpc/name_lookup.h"
#include "tls/record/stream.h"

namespace culvert::control {
namespace {

namespace asio = boost::asio;
using AsioError = boost::system::error_code;
using Tcp = asio::ip::tcp;
using Unix = asio::local::stream_protocol;

std::vector<Tcp::endpoint> Rotated(const std::vector<IpAddress>& found, std::uint16_t port,
                                   std::size_t places) {
  std::vector<Tcp::endpoint> ring;
  for (const IpAddress& ip : found) {
    const RawSocketAddress raw = SocketAddress{ip, port}.ToRaw();
    std::memcpy(ring.emplace_back().data(), &raw.storage, raw.length);
  }
  if (ring.empty()) return ring;
  std::ranges::rotate(ring, ring.begin() + static_cast<std::ptrdiff_t>(places % ring.size()));
  return ring;
}

// A bridge is kept alive by its pending operations, which do nothing once it is closed.
template <typename Stream>
class Bridge : public std::enable_shared_from_this<Bridge<Stream>>, Pinned {
 public:
  template <typename... Args>
  Bridge(asio::io_context& io, BridgeHandlers handlers, Args... stream_args)
      : handlers_(std::move(handlers)), server_(io, stream_args...), local_(io) {}

  void Close() {
    closed_ = true;
    lookup_.reset();
    AsioError ignored;
    std::ignore = server_.lowest_layer().close(ignored);
    std::ignore = local_.close(ignored);
  }

  void ConnectUnix(const std::string& path) {
    server_.async_connect(Unix::endpoint(path), Step("connect", [this] { Open(); }));
  }

  void ConnectTls(asio::io_context& io, const ServerAddress& address, std::uint32_t mark,
                  std::size_t first_address) {
    auto connect = [this, port = address.port, mark,
                    first_address](const Result<std::vector<IpAddress>>& found) {
      const auto self = this->shared_from_this();
      if (!found) return Abort(FailWith("cannot look up the name", found.error()));
      handlers_.on_found();
      ConnectToFirst(Rotated(*found, port, first_address), mark, asio::error::not_found);
    };
    lookup_ = LookUp(io, address.host, connect);
  }

 private:
  using Buffer = std::array<char, tls::kMaxPlaintextBytes>;

  // Returns a completion handler that goes on to `next` only while all is well.
  template <typename Next>
  auto Step(std::string_view action, Next next) {
    return [self = this->shared_from_this(), action, next = std::move(next)](
               const AsioError& error, const auto&... results) -> void {
      if (self->closed_) return;
      if (error) return self->Abort(Fail("cannot {}: {}", action, error.message()));
      next(results...);
    };
  }

  // Asio's own loop over the addresses has no place to mark each socket.
  void ConnectToFirst(std::vector<Tcp::endpoint> servers, std::uint32_t mark, AsioError error) {
    if (servers.empty()) return Abort(Fail("cannot connect: {}", error.message()));
    const Tcp::endpoint next = servers.front();
    servers.erase(servers.begin());
    auto& socket = server_.lowest_layer();
    std::ignore = socket.close(error);
    if (socket.open(next.protocol(), error)) return ConnectToFirst(std::move(servers), mark, error);
    if (mark != 0 &&
        ::setsockopt(socket.native_handle(), SOL_SOCKET, SO_MARK, &mark, sizeof(mark)) < 0) {
      return Abort(FailErrno("set SO_MARK", errno));
    }
    socket.async_connect(next, [self = this->shared_from_this(), servers = std::move(servers),
                                mark](const AsioError& result) mutable {
      if (self->closed_) return;
      if (!result) return self->Handshake();
      self->ConnectToFirst(std::move(servers), mark, result);
    });
  }

  void Abort(const std::unexpected<Error>& failure) {
    Close();
    if (handlers_.on_open) std::exchange(handlers_.on_open, nullptr)(failure);
  }

  void Handshake() {
    AsioError ignored;
    std::ignore = server_.lowest_layer().set_option(Tcp::no_delay(true), ignored);
    server_.async_handshake(
        Stream::client, [this, self = this->shared_from_this()](const AsioError& error) {
          if (closed_) return;
          if (!error) return Open();
          Abort(Fail("TLS failed: {}", HandshakeFailure(server_.native_handle(), error.message())));
        });
  }

  void Open() {
    ::fcntl(server_.lowest_layer().native_handle(), F_SETFD, FD_CLOEXEC);  // Asio leaves it off.
    std::array<int, 2> pair{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair.data()) != 0) {
      return Abort(FailErrno("cannot make a socket pair", errno));
    }
    UniqueFd ours(pair[0]);
    UniqueFd theirs(pair[1]);
    AsioError error;
    if (local_.assign(Unix(), ours.get(), error)) {
      return Abort(Fail("cannot use a socket pair: {}", error.message()));
    }
    std::ignore = ours.Release();
    CopyDown();
    CopyUp();
    std::exchange(handlers_.on_open, nullptr)(std::move(theirs));
  }

  // NOLINTBEGIN(misc-no-recursion): each round runs from the event loop.
  void CopyDown() {
    server_.async_read_some(asio::buffer(down_), Step("read", [this](std::size_t count) {
                              if (!handlers_.admit(count)) return Close();
                              asio::async_write(local_, asio::buffer(down_, count),
                                                Step("write", [this](std::size_t written) {
                                                  // A SPIRE agent sends private keys.
                                                  if (std::is_same_v<Stream, Unix::socket>)
                                                    ::explicit_bzero(down_.data(), written);
                                                  CopyDown();
                                                }));
                            }));
  }

  void CopyUp() {
    local_.async_read_some(asio::buffer(up_), Step("read", [this](std::size_t count) {
                             // A failed write ends only this direction: the server's last message
                             // may say why it left.
                             asio::async_write(server_, asio::buffer(up_, count),
                                               [this, self = this->shared_from_this()](
                                                   const AsioError& error, std::size_t) {
                                                 if (!closed_ && !error) CopyUp();
                                               });
                           }));
  }
  // NOLINTEND(misc-no-recursion)

  BridgeHandlers handlers_;
  std::unique_ptr<Pending> lookup_;
  Stream server_;
  Unix::socket local_;
  Buffer down_{};
  Buffer up_{};
  bool closed_ = false;
};

template <typename Stream>
class BridgeHandle final : public Pending {
 public:
  explicit BridgeHandle(std::shared_ptr<Bridge<Stream>> bridge) : bridge_(std::move(bridge)) {}
  ~BridgeHandle() override { bridge_->Close(); }

 private:
  std::shared_ptr<Bridge<Stream>> bridge_;
};

}  // namespace

std::unique_ptr<Pending> OpenTlsBridge(asio::io_context& io, const ChannelOptions& options,
                                       std::size_t first_address, SslPtr session,
                                       BridgeHandlers handlers) {
  using Stream = asio::ssl::stream<Tcp::socket>;
  auto bridge = std::make_shared<Bridge<Stream>>(io, std::move(handlers), session.release());
  bridge->ConnectTls(io, options.server, options.mark, first_address);
  return std::make_unique<BridgeHandle<Stream>>(std::move(bridge));
}

Result<std::unique_ptr<Pending>> OpenUnixBridge(asio::io_context& io, const std::string& path,
                                                BridgeHandlers handlers) {
  if (!UnixAddress::FromPath(path)) return Fail("the path is too long");
  auto bridge = std::make_shared<Bridge<Unix::socket>>(io, std::move(handlers));
  bridge->ConnectUnix(path);
  return std::make_unique<BridgeHandle<Unix::socket>>(std::move(bridge));
}

}  // namespace culvert::control
