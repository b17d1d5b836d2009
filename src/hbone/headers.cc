#include "hbone/headers.h"

#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/bytes.h"
#include "base/text.h"

namespace culvert::hbone {
namespace {

// This is longer than any error type of RFC 9209.
constexpr std::size_t kLongestErrorType = 40;

void AppendLine(std::string& list, std::string_view value) {
  if (!list.empty()) list += ',';
  list += value;
}

// Returns the value of the first `name=value` among parameters that are separated by `;` or `,`.
std::string_view FindParameter(std::string_view header, std::string_view name) {
  while (!header.empty()) {
    std::string_view element = TakeUntil(header, ',');
    while (!element.empty()) {
      std::string_view value = TakeUntil(element, ';');
      if (ToLower(Trim(TakeUntil(value, '='))) == name) return Trim(value);
    }
  }
  return {};
}

// RFC 9113, sections 8.2.1 and 8.2.2, say which fields are valid.
bool IsRegularField(std::string_view name, std::string_view value) {
  constexpr auto kOfHttp1 = std::to_array<std::string_view>(
      {"connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"});
  return !name.starts_with(':') && std::ranges::count(kOfHttp1, name) == 0 &&
         nghttp2_check_header_name(AsBytes(name).data(), name.size()) != 0 &&
         nghttp2_check_header_value_rfc9113(AsBytes(value).data(), value.size()) != 0;
}

std::string_view StatusPhrase(std::uint16_t status) {
  switch (status) {
    case 400:
      return " Bad Request";
    case 401:
      return " Unauthorized";
    case 403:
      return " Forbidden";
    case 404:
      return " Not Found";
    case 500:
      return " Internal Server Error";
    case 502:
      return " Bad Gateway";
    case 503:
      return " Service Unavailable";
    case 504:
      return " Gateway Timeout";
    default:
      return "";
  }
}

}  // namespace

void Request::Add(std::string_view name, std::string_view value) {
  if (name == ":method") {
    method = value;
  } else if (name == ":authority") {
    authority = value;
  } else if (name == "baggage") {
    AppendLine(baggage, value);
  } else if (name == "forwarded") {
    AppendLine(forwarded, value);
  } else if (name == "traceparent") {
    traceparent = value;
  } else if (name == "x-forwarded-network") {
    forwarded_network = value;
  }
}

void Response::Add(std::string_view name, std::string_view value) {
  if (name == ":status" && status == 0) {
    status = ParsePort(value).value_or(0);
    // HTTP/2 has no protocol to switch to (RFC 9113, section 8.6).
    if (value.size() != 3 || status < 100 || status == 101) malformed = true;
  } else if (status == 0 || !IsRegularField(name, value)) {
    malformed = true;
  } else if (name == "baggage") {
    AppendLine(baggage, value);
  } else if (name == "proxy-status") {
    AppendLine(proxy_status, value);
  }
}

Failure Response::ToFailure() const {
  Failure failure = Failure::Beyond(Reason::kUnreachable,
                                    fmt::format("http status: {}{}", status, StatusPhrase(status)));
  if (status == 401 || status == 403) {
    // A denial is an answer. Asking other endpoints would be a search for one that is less strict.
    failure.reason = Reason::kPeerDenied;
    failure.retry = Retry::kNever;
  }
  if (const std::string_view type = FindParameter(proxy_status, "error"); !type.empty()) {
    failure.message += fmt::format(" ({})", type.substr(0, kLongestErrorType));
  }
  return failure;
}

std::string FormatForwarded(const SocketAddress& client, std::string_view host) {
  std::string value = fmt::format("for=\"{}\"", client);
  // The name comes from the control plane, and must not be able to add parameters.
  const auto is_plain = [](char c) {
    return c > ' ' && c <= '~' && c != '"' && c != ';' && c != ',';
  };
  if (!host.empty() && std::ranges::all_of(host, is_plain)) value.append(";host=").append(host);
  return value;
}

std::string_view ForwardedHost(std::string_view forwarded) {
  std::string_view host = FindParameter(forwarded, "host");
  if (host.size() >= 2 && host.front() == '"' && host.back() == '"') {
    host = host.substr(1, host.size() - 2);
  }
  return host;
}

std::string NewTraceparent(Random& random) {
  // Neither id may be all zeros.
  const std::uint64_t high = random();
  const std::uint64_t low = random() | 1U;
  return fmt::format("00-{:016x}{:016x}-{:016x}-00", high, low, random() | 1U);
}

std::string FormatProxyStatus(std::string_view error_type) {
  return fmt::format("culvert;error={}", error_type);
}

}  // namespace culvert::hbone
