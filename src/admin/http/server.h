// A small HTTP/1.1 server for the control thread.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>

#include "admin/http/message.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/pinned.h"
#include "base/time.h"
#include "base/unique_fd.h"

namespace boost::asio {
class io_context;
}  // namespace boost::asio

namespace culvert::admin {

struct ServerLimits {
  std::size_t request_bytes = 8 * kKiB;  // It bounds the head, and again the unread body.
  Duration request_time = std::chrono::seconds(2);
  Duration write_time = std::chrono::seconds(30);  // It applies to each piece of a response.
  // One more client closes the oldest, so that idle clients cannot lock a probe out.
  std::size_t connections = 64;
  // It is called with the name of a limit each time that a client reaches it.
  std::function<void(std::string_view limit)> on_reached = [](std::string_view /*limit*/) {};
};

// Serves one listening socket from `io`'s thread. Destroying it closes its connections.
// The process must ignore SIGPIPE.
class HttpServer : Pinned {
 public:
  [[nodiscard]] static Result<std::unique_ptr<HttpServer>> Start(boost::asio::io_context& io,
                                                                 UniqueFd listener, Handler handler,
                                                                 const ServerLimits& limits = {});
  virtual ~HttpServer() = default;

  // Closes the listener. Clients that were accepted are still served.
  virtual void StopListening() = 0;
};

}  // namespace culvert::admin
