// Requests and responses, as the pages see them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace culvert::admin {

inline constexpr int kOk = 200;
inline constexpr int kBadRequest = 400;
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
  std::string query;  // Without the "?", and still encoded.
  std::string accept;
  std::string accept_encoding;

  // The decoded value of the first parameter called `name`; empty if it has no "=".
  [[nodiscard]] std::optional<std::string> Parameter(std::string_view name) const;
};

// Appends the next piece of a body, which may be empty. False once the body is complete. Other work
// runs between pieces, so each should take well under a millisecond.
using BodySource = std::move_only_function<bool(std::string& out)>;

struct Response {
  int status = kOk;
  std::string body;
  std::string_view content_type = kPlainText;  // Static.
  // Stands in for `body`. It is read as fast as the client reads, and compressed if it asks.
  BodySource source;
  std::string_view allow;  // Static. The methods that a 405 lists.
};

// To be called at most once, at once or later, on the server's thread. Dropping it hangs up.
using Reply = std::move_only_function<void(Response)>;
using Handler = std::function<void(const Request&, Reply)>;

// With `cause`, which may quote the request, as its one line.
[[nodiscard]] Response Refusal(int status, std::string_view cause);

[[nodiscard]] Response MethodNotAllowed(std::string_view allow, std::string_view body = {});

// Whether `text` can be a host with an optional port (RFC 9110, 7.2). It may be empty.
[[nodiscard]] bool IsAuthority(std::string_view text);
// The path and query of a request's target, which may be an absolute URI (RFC 9112, 3.2).
[[nodiscard]] std::optional<std::string> OriginForm(std::string_view target);

// Whether a header such as Accept lists `item`, and not with "q=0".
[[nodiscard]] bool Accepts(std::string_view header, std::string_view item);
// For a value in a query.
[[nodiscard]] std::string PercentEncode(std::string_view text);

}  // namespace culvert::admin
