// Requests and responses, as the pages see them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace culvert::admin {

inline constexpr int kOk = 200;
inline constexpr int kBadRequest = 400;
inline constexpr int kForbidden = 403;
inline constexpr int kNotFound = 404;
inline constexpr int kMethodNotAllowed = 405;
inline constexpr int kConflict = 409;
inline constexpr int kHeadTooLarge = 431;
inline constexpr int kServerError = 500;

inline constexpr std::string_view kPlainText = "text/plain; charset=utf-8";
inline constexpr std::string_view kJson = "application/json";

struct Request {
  std::string method;
  std::string path;
  std::string query;  // It has no "?", and is still encoded.
  std::string accept;
  std::string accept_encoding;
  // These tell where a browser's request comes from. Each is empty if the header is absent.
  std::string host;
  std::string origin;
  std::string referer;
  std::string fetch_site;
  int socket = -1;     // The connection. It may be used only during the call of the handler.
  std::string caller;  // Who asks, for the log. Only the admin port's guard sets it.

  // Returns the decoded value of the first parameter called `name`. Without "=", it is empty.
  [[nodiscard]] std::optional<std::string> Parameter(std::string_view name) const;
};

// Appends the next piece of a body, which may be empty, and returns false after the last. Other
// work runs between pieces, so each should take well under a millisecond.
using BodySource = std::move_only_function<bool(std::string& out)>;

struct Response {
  int status = kOk;
  std::string body;
  std::string_view content_type = kPlainText;  // The text must be static.
  // If set, it replaces `body`. It is read at the client's pace, and compressed on request.
  BodySource source;
  std::string_view allow;  // The methods that a 405 lists. The text must be static.
};

// A handler calls it at most once, on the server's thread. Dropping it closes the connection.
using Reply = std::move_only_function<void(Response)>;
using Handler = std::function<void(const Request&, Reply)>;

// Returns a response whose one line is `cause`, which may quote the request.
[[nodiscard]] Response Refusal(int status, std::string_view cause);

[[nodiscard]] Response MethodNotAllowed(std::string_view allow, std::string_view body = {});

// Returns whether `text` can be a host with an optional port (RFC 9110, 7.2). It may be empty.
[[nodiscard]] bool IsAuthority(std::string_view text);
// Returns the path and query of a request's target, which may be an absolute URI (RFC 9112, 3.2).
[[nodiscard]] std::optional<std::string> OriginForm(std::string_view target);

// Returns whether a header such as Accept lists `item`, and not with "q=0".
[[nodiscard]] bool Accepts(std::string_view header, std::string_view item);
// Encodes a value for a query string.
[[nodiscard]] std::string PercentEncode(std::string_view text);

}  // namespace culvert::admin
