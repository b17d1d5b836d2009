#include "control/grpc/call_headers.h"

#include <unistd.h>

#include <string>

#include "base/read_file.h"
#include "base/text.h"

namespace culvert::control {
namespace {

// A service account's token is about 1 KiB.
constexpr std::size_t kMaxTokenBytes = 64 * kKiB;

// Returns an empty string if there is no token.
Result<std::string> ReadToken(const std::string& setting) {
  if (::access(setting.c_str(), F_OK) != 0) {
    if (setting == kDefaultToken) return "";
    // A file that has yet to be mounted must not have its name sent as the token.
    const bool is_path =
        setting.starts_with('/') || setting.starts_with("./") || setting.starts_with("../");
    if (!is_path) return setting;
  }
  const Result<std::string> content = ReadFile(setting, kMaxTokenBytes);
  if (!content) return std::unexpected(content.error());
  if (Trim(*content).empty()) return Fail("{} is empty", setting);
  return std::string(Trim(*content));
}

}  // namespace

Result<std::vector<Header>> MakeCallHeaders(const ChannelOptions& options) {
  const Result<std::string> token = ReadToken(std::string(Trim(options.token)));
  if (!token) return FailWith("no token", token.error());
  std::vector<Header> headers = options.headers;
  if (token->empty()) return headers;
  headers.emplace_back("authorization", "Bearer " + *token);
  if (!CheckHeader(headers.back())) return Fail("the token is not printable ASCII");
  headers.emplace_back("clusterid", options.cluster_id);
  return headers;
}

}  // namespace culvert::control
