// `culvert status` and `culvert explain`, which ask the running proxy on its admin port.

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "admin/views/machine_json.h"
#include "base/address.h"
#include "base/bytes.h"
#include "base/text.h"
#include "base/unique_fd.h"
#include "cli/commands.h"
#include "cli/json_as_text.h"
#include "cli/local_mesh.h"
#include "cli/machine_settings.h"

namespace culvert::cli {
namespace {

using admin::Json;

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
    return std::unexpected(Error{
        fmt::format(
            "no proxy answers at {} ({}); run this beside a running one, or give --admin-port",
            server, answer.error().message),
        answer.error().code});
  }
  constexpr std::string_view kEndOfHead = "\r\n\r\n";
  const std::size_t end = answer->find(kEndOfHead);
  if (end == std::string::npos) return Fail("the answer from {} is not HTTP", server);
  std::string body = answer->substr(end + kEndOfHead.size());
  if (answer->starts_with("HTTP/1.1 200 ")) return body;
  if (body.empty()) return Fail("{} answered {}", server, answer->substr(0, answer->find('\r')));
  return Fail("{}", Trim(body));
}

// The proxy read its settings at its start, so only the file can say whether it would start again.
Json SettingsFileJson(const config::Environment& env) {
  return {{"file", env.file()}, {"errors", env.faults()}, {"warnings", env.Warnings()}};
}

// Shows what can be known of a machine whose proxy is down, which is often why it is.
Json StatusWithoutProxy(const config::MeshSourceSettings& source) {
  const LocalMesh local(source);
  return {{"running", false},
          {"ready", false},
          {"localConfiguration", admin::LocalConfigJson(local.state())},
          {"machine", admin::MachineJson(local.InspectMachine())}};
}

int Print(Result<std::string> json, bool as_json) {
  if (json && !as_json) json = JsonAsText(*json);
  if (!json) return PrintError(json.error().message);
  fmt::print("{}\n", Trim(*json));
  return EXIT_SUCCESS;
}

}  // namespace

int Run(const QueryCommand& command) {
  // Inside the proxy's container the environment is the proxy's own.
  config::Environment env = config::Environment::OfMachine();
  const config::Settings settings = ReadMachineSettings(env);
  const Result<std::string> answer =
      AskProxy(command.admin_port.value_or(settings.admin_port), command.target);
  const bool down = !answer && answer.error().code == ECONNREFUSED;
  if (env.file().empty() || command.target != kStatusPath || !(answer || down)) {
    return Print(answer, command.json);
  }
  const Result<Json> status =
      down ? StatusWithoutProxy(settings.mesh_source) : ParseAnswer(*answer);
  if (!status) return PrintError(status.error().message);
  // The settings come first, where their errors are not lost below the tables.
  Json page = {{"settings", SettingsFileJson(env)}};
  page.update(*status);
  const int printed = Print(admin::ToText(page), command.json);
  return down ? PrintError(answer.error().message) : printed;
}

}  // namespace culvert::cli
