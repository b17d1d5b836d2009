#include "admin/http/server.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/socket.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <cerrno>
#include <ctime>
#include <list>
#include <optional>
#include <utility>

#include "admin/http/gzip.h"
#include "base/text.h"

namespace culvert::admin {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using Descriptor = asio::posix::stream_descriptor;
using Message = http::request<http::string_body>;
using Parser = http::request_parser<http::string_body>;

// The server pauses this long after an accept fails for lack of descriptors or memory.
constexpr Duration kAcceptPause = std::chrono::milliseconds(50);

Result<> Adopt(Descriptor& descriptor, UniqueFd fd) {
  error_code error;
  static_cast<void>(descriptor.assign(fd.get(), error));
  if (error) return Fail("watch socket: {}", error.message());
  static_cast<void>(fd.Release());
  return {};
}

std::string Joined(const Message& message, http::field name) {
  std::string joined;
  for (auto [it, end] = message.equal_range(name); it != end; ++it) {
    joined.append(it->value().data(), it->value().size()) += ',';
  }
  return joined;
}

std::string_view View(boost::beast::string_view text) { return {text.data(), text.size()}; }

// Fails on what RFC 9112 forbids and Beast lets through.
Result<Request> ToRequest(const Parser& parser, int socket) {
  const Message& message = parser.get();
  const std::size_t hosts = message.count(http::field::host);
  if (hosts > 1 || (hosts == 0 && message.version() >= 11) ||
      !IsAuthority(View(message[http::field::host]))) {
    return Fail("expected one valid Host header");
  }
  // The body's end would be unknown, and its bytes taken for the next request.
  if (message.count(http::field::transfer_encoding) > 0 &&
      (!parser.chunked() || message.version() < 11)) {
    return Fail("unsupported Transfer-Encoding");
  }
  const std::optional<std::string> target = OriginForm(View(message.target()));
  if (!target || message.method() == http::verb::connect) return Fail("unsupported target");
  std::string_view query = *target;
  const std::string_view path = TakeUntil(query, '?');
  return Request{.method = std::string(message.method_string()),
                 .path = std::string(path),
                 .query = std::string(query),
                 .accept = Joined(message, http::field::accept),
                 .accept_encoding = Joined(message, http::field::accept_encoding),
                 .host = std::string(message[http::field::host]),
                 .origin = std::string(message[http::field::origin]),
                 .referer = std::string(message[http::field::referer]),
                 .fetch_site = std::string(message["sec-fetch-site"]),
                 .socket = socket};
}

std::string DateHeader() {
  return fmt::format("date: {:%a, %d %b %Y %H:%M:%S} GMT\r\n", fmt::gmtime(std::time(nullptr)));
}

// Serves one client. Whatever it is waiting for keeps it alive: a read, a write or a page's Reply.
class Session : public std::enable_shared_from_this<Session> {
 public:
  Session(Descriptor socket, const Handler& handler, const ServerLimits& limits)
      : socket_(std::move(socket)),
        deadline_(socket_.get_executor()),
        handler_(handler),
        limits_(limits) {}

  void ReadRequest() {
    parser_.emplace();
    parser_->header_limit(static_cast<std::uint32_t>(limits_.request_bytes));
    parser_->body_limit(limits_.request_bytes);
    CloseAfter(limits_.request_time, "request_time");
    ReadSome();
  }

  // The handler and the limits are not touched after this.
  void Close() {
    error_code ignored;
    static_cast<void>(socket_.close(ignored));
    source_ = nullptr;
  }

 private:
  void ReadSome() {
    http::async_read_some(
        socket_, input_, *parser_,
        [self = shared_from_this()](const error_code& error, std::size_t /*size*/) {
          if (error || self->HasEnough()) return self->OnRequest(error);
          self->ReadSome();
        });
  }

  // No page reads a body, so a client that waits for "100 Continue" is answered at once.
  [[nodiscard]] bool HasEnough() const {
    return parser_->is_done() ||
           (parser_->is_header_done() && parser_->get().version() >= 11 &&
            ToLower(View(parser_->get()[http::field::expect])) == "100-continue");
  }

  void CloseAfter(Duration timeout, std::string_view limit) {
    deadline_.expires_after(timeout);
    deadline_.async_wait([weak = weak_from_this(), limit](const error_code& error) {
      const std::shared_ptr<Session> self = weak.lock();
      if (!error && self && self->deadline_.expiry() <= std::chrono::steady_clock::now()) {
        self->OnLate(limit);
      }
    });
  }

  // An idle keep-alive client, which has begun no further request, has exceeded no limit.
  void OnLate(std::string_view limit) {
    const bool idle = keep_alive_ && !parser_->got_some();
    if (socket_.is_open() && !idle) limits_.on_reached(limit);
    Close();
  }

  void OnRequest(const error_code& error) {
    if (!socket_.is_open() || error == http::error::end_of_stream) return;
    deadline_.expires_at(Instant::max());
    const Message& message = parser_->get();
    keep_alive_ = !error && parser_->is_done() && message.version() >= 11 && message.keep_alive();
    head_only_ = !error && message.method() == http::verb::head;
    if (error == http::error::header_limit || error == http::error::body_limit) {
      limits_.on_reached("request_size");
    }
    if (error) return Respond({error == http::error::header_limit ? kHeadTooLarge : kBadRequest});
    const Result<Request> request = ToRequest(*parser_, socket_.native_handle());
    if (!request) {
      keep_alive_ = false;
      return Respond(Refusal(kBadRequest, request.error().message));
    }
    chunked_ = message.version() >= 11;
    gzip_ = Accepts(request->accept_encoding, "gzip");
    handler_(*request, [self = shared_from_this()](Response response) {
      if (self->socket_.is_open()) self->Respond(std::move(response));
    });
  }

  void Respond(Response response) {
    const auto status = static_cast<http::status>(response.status);
    output_ = fmt::format("HTTP/1.1 {} {}\r\ncontent-type: {}\r\n", response.status,
                          std::string(http::obsolete_reason(status)), response.content_type);
    output_ += DateHeader();
    if (!response.allow.empty()) output_ += fmt::format("allow: {}\r\n", response.allow);
    // Pages quote others' text, which a browser must not take for HTML.
    output_ += "x-content-type-options: nosniff\r\n";
    if (!keep_alive_) output_ += "connection: close\r\n";
    if (response.source) {
      output_ += "vary: accept, accept-encoding\r\n";
      if (chunked_) output_ += "transfer-encoding: chunked\r\n";
      if (gzip_) output_ += "content-encoding: gzip\r\n";
    } else {
      output_ += fmt::format("content-length: {}\r\n", response.body.size());
    }
    output_ += "\r\n";
    if (!head_only_ && response.source) {
      source_ = gzip_ ? Gzipped(std::move(response.source)) : std::move(response.source);
    } else if (!head_only_) {
      output_ += response.body;
    }
    Write();
  }

  // An empty write completes from the queue too, so other work runs between any two pieces.
  void Write() {
    CloseAfter(limits_.write_time, "write_time");
    asio::async_write(socket_, asio::buffer(output_),
                      [self = shared_from_this()](const error_code& error, std::size_t /*size*/) {
                        if (!error && self->socket_.is_open()) self->OnWritten();
                      });
  }

  void OnWritten() {
    output_.clear();
    if (source_) {
      TakePiece();
      Write();
    } else if (keep_alive_) {
      ReadRequest();
    } else {
      Close();  // This ends an HTTP/1.0 body, and a slow page may still hold the session.
    }
  }

  void TakePiece() {
    if (!source_(output_)) source_ = nullptr;
    if (!chunked_) return;
    if (!output_.empty()) output_.insert(0, fmt::format("{:x}\r\n", output_.size())) += "\r\n";
    if (!source_) output_ += "0\r\n\r\n";
  }

  Descriptor socket_;
  asio::steady_timer deadline_;
  const Handler& handler_;
  const ServerLimits& limits_;
  boost::beast::flat_buffer input_;
  std::optional<Parser> parser_;
  std::string output_;
  BodySource source_;
  bool keep_alive_ = false;
  bool head_only_ = false;
  bool chunked_ = false;
  bool gzip_ = false;
};

class Server final : public HttpServer {
 public:
  Server(Descriptor listener, Handler handler, ServerLimits limits)
      : listener_(std::move(listener)),
        pause_(listener_.get_executor()),
        handler_(std::move(handler)),
        limits_(std::move(limits)) {
    AwaitClient();
  }
  ~Server() override {
    while (!sessions_.empty()) CloseOldest();
  }

  void StopListening() override {
    alive_.reset();
    pause_.cancel();
    spare_.Reset();
    error_code ignored;
    static_cast<void>(listener_.close(ignored));
  }

 private:
  auto Then(void (Server::*step)()) {
    return [this, step, alive = std::weak_ptr(alive_)](const error_code& /*error*/) {
      if (!alive.expired()) (this->*step)();
    };
  }

  void AwaitClient() {
    if (!spare_) spare_.Reset(::fcntl(listener_.native_handle(), F_DUPFD_CLOEXEC, 0));
    listener_.async_wait(Descriptor::wait_read, Then(&Server::Accept));
  }

  UniqueFd AcceptOne() {
    return UniqueFd(
        ::accept4(listener_.native_handle(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  }

  void Accept() {
    std::erase_if(sessions_, [](const auto& session) { return session.expired(); });
    UniqueFd fd = AcceptOne();
    if (!fd && errno == EMFILE) {
      spare_.Reset();
      fd = AcceptOne();
    }
    if (!fd && errno != EAGAIN) {
      pause_.expires_after(kAcceptPause);
      pause_.async_wait(Then(&Server::AwaitClient));
      return;
    }
    Descriptor socket(listener_.get_executor());
    if (fd && Adopt(socket, std::move(fd))) {
      if (sessions_.size() >= limits_.connections) {
        limits_.on_reached("connections");
        CloseOldest();
      }
      const auto session = std::make_shared<Session>(std::move(socket), handler_, limits_);
      sessions_.push_back(session);
      session->ReadRequest();
    }
    AwaitClient();
  }

  void CloseOldest() {
    if (const std::shared_ptr<Session> session = sessions_.front().lock()) session->Close();
    sessions_.pop_front();
  }

  Descriptor listener_;
  asio::steady_timer pause_;
  Handler handler_;
  ServerLimits limits_;
  UniqueFd spare_;  // It is closed to answer a client when the process has no other descriptor.
  std::list<std::weak_ptr<Session>> sessions_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace

Result<std::unique_ptr<HttpServer>> HttpServer::Start(asio::io_context& io, UniqueFd listener,
                                                      Handler handler, const ServerLimits& limits) {
  Descriptor descriptor(io);
  if (const Result<> adopted = Adopt(descriptor, std::move(listener)); !adopted) {
    return std::unexpected(adopted.error());
  }
  return std::make_unique<Server>(std::move(descriptor), std::move(handler), limits);
}

}  // namespace culvert::admin
