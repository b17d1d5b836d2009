// `culvert status` and `culvert explain`, which ask the running proxy on its admin port.

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "base/address.h"
#include "base/bytes.h"
#include "base/text.h"
#include "base/unique_fd.h"
#include "cli/commands.h"
#include "cli/json_as_text.h"
#include "config/settings.h"

namespace culvert::cli {
namespace {

constexpr timeval kAdminTimeout{.tv_sec = 10};
constexpr std::size_t kMaxAnswerBytes = 16 * kMiB;

Result<std::string> Exchange(const SocketAddress& server, std::string_view request) {
  const UniqueFd fd(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!fd) return FailErrno("create socket", errno);
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    ::setsockopt(fd.get(), SOL_SOCKET, option, &kAdminTimeout, sizeof(kAdminTimeout));
  }
  const RawSocketAddress raw = server.ToRaw();
  if (::connect(fd.get(), raw.get(), raw.length) < 0) return FailErrno("connect", errno);
  if (::send(fd.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0) {
    return FailErrno("send", errno);
  }
  std::string answer;
  std::array<char, 16 * kKiB> buffer{};
  while (answer.size() <= kMaxAnswerBytes) {
    const ssize_t size = ::recv(fd.get(), buffer.data(), buffer.size(), 0);
    if (size < 0) return FailErrno("receive", errno == EAGAIN ? ETIMEDOUT : errno);
    if (size == 0) return answer;
    answer.append(buffer.data(), static_cast<std::size_t>(size));
  }
  return Fail("the answer is longer than {} bytes", kMaxAnswerBytes);
}

// Under HTTP/1.0 the body is simply all that follows the head.
Result<std::string> AskProxy(std::uint16_t port, std::string_view target) {
  const SocketAddress server{IpAddress::Loopback(Family::kV4), port};
  const Result<std::string> answer =
      Exchange(server, fmt::format("GET {} HTTP/1.0\r\n\r\n", target));
  if (!answer) {
    return Fail("no proxy answers at {} ({}); run this in its pod, or give --admin-port", server,
                answer.error().message);
  }
  constexpr std::string_view kEndOfHead = "\r\n\r\n";
  const std::size_t end = answer->find(kEndOfHead);
  if (end == std::string::npos) return Fail("the answer from {} is not HTTP", server);
  std::string body = answer->substr(end + kEndOfHead.size());
  if (answer->starts_with("HTTP/1.1 200 ")) return body;
  if (body.empty()) return Fail("{} answered {}", server, answer->substr(0, answer->find('\r')));
  return Fail("{}", Trim(body));
}

}  // namespace

int Run(const QueryCommand& command) {
  // Inside the proxy's container the environment is the proxy's own.
  config::Environment env = config::Environment::OfProcess();
  Result<std::string> text =
      AskProxy(command.admin_port.value_or(config::ReadSettings(env).admin_port), command.target);
  if (text && !command.json) text = JsonAsText(*text);
  if (!text) return PrintError(text.error().message);
  fmt::print("{}\n", Trim(*text));
  return EXIT_SUCCESS;
}

}  // namespace culvert::cli
