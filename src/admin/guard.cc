#include "admin/guard.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "admin/client.h"
#include "base/text.h"

namespace culvert::admin {
namespace {

constexpr std::array<std::string_view, 3> kPagesForEveryUser = {"/", "/status", "/explain"};

// A page can point a name of its own at loopback, but not "localhost" or an address. In a cluster,
// `kubectl port-forward --address` listens on any address. Browsers take 0.0.0.0 for loopback, and
// yet do not say which site a request to it comes from.
bool IsOwnHost(std::string_view authority, bool on_machine) {
  const bool bracketed = authority.starts_with('[');
  if (bracketed) authority.remove_prefix(1);
  const std::string host = CanonicalHostname(TakeUntil(authority, bracketed ? ']' : ':'));
  const std::optional<IpAddress> ip = IpAddress::Parse(host);
  if (!ip) return host.empty() || host == "localhost";
  return ip->IsLoopback() || (!on_machine && *ip != IpAddress::Any(ip->family()));
}

// If the descriptors cannot be listed, the answer is the safe one.
bool MayHoldSocket(std::uint32_t inode) {
  std::error_code error;
  std::filesystem::directory_iterator entry("/proc/self/fd", error);
  for (; !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    struct stat status{};
    if (::stat(entry->path().c_str(), &status) == 0 && S_ISSOCK(status.st_mode) &&
        status.st_ino == inode) {
      return true;
    }
  }
  return static_cast<bool>(error);
}

// The proxy dials under its own user for anybody, as for a SOCKS5 client.
Result<> CheckNotRelayed(const Request& request, const inpod::SocketEntry& client,
                         std::uint32_t proxy_mark) {
  // The mark also gives away the other proxy of an upgrade, which shares the admin port.
  // A socket that was closed during the search would be missed, so it is looked up again.
  const bool relayed = (proxy_mark != 0 && client.mark == proxy_mark) ||
                       MayHoldSocket(client.inode) || !ClientOf(request.socket);
  if (relayed) return Fail("{} is refused to a connection made through the proxy", request.path);
  return {};
}

// Returns the caller's name for the log.
Result<std::string> Authorize(const Request& request, const GuardOptions& options) {
  const Result<inpod::SocketEntry> client = ClientOf(request.socket);
  std::string caller = client ? fmt::format("uid {}", client->uid) : "an unknown user";
  if (!options.on_machine) return caller;
  if (!client) return FailWith("cannot tell which user asks", client.error());
  if (!IsPrivileged(client->uid)) {
    return Fail("{} is only for root and the proxy's user, not for {}", request.path, caller);
  }
  const Result<> direct = CheckNotRelayed(request, *client, options.proxy_mark);
  if (!direct) return std::unexpected(direct.error());
  return caller;
}

}  // namespace

Result<> CheckNotFromWebPage(const Request& request, const GuardOptions& options) {
  if (!IsOwnHost(request.host, options.on_machine)) {
    return Fail("the host \"{}\" is refused: ask for localhost or 127.0.0.1", request.host);
  }
  const std::string own = "http://" + ToLower(request.host);
  const std::string& site = request.fetch_site;
  if ((!request.origin.empty() && ToLower(request.origin) != own) ||
      (!request.referer.empty() && !ToLower(request.referer).starts_with(own + '/')) ||
      (!site.empty() && site != "none" && site != "same-origin")) {
    return Fail("a request from a web page is refused");
  }
  return {};
}

Handler Guarded(Handler pages, const GuardOptions& options) {
  return [pages = std::move(pages), options](Request request, Reply reply) {
    if (const Result<> typed = CheckNotFromWebPage(request, options); !typed) {
      return reply(Refusal(kForbidden, typed.error().message));
    }
    if (std::ranges::count(kPagesForEveryUser, request.path) == 0) {
      Result<std::string> caller = Authorize(request, options);
      if (!caller) return reply(Refusal(kForbidden, caller.error().message));
      request.caller = *std::move(caller);
    }
    pages(request, std::move(reply));
  };
}

}  // namespace culvert::admin
