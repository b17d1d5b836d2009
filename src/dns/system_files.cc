#include "dns/system_files.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <iterator>

#include "base/read_file.h"
#include "base/text.h"
#include "dns/names.h"

namespace culvert::dns {
namespace {

// A worker reads these files between packets. Lines beyond this are ignored.
constexpr std::size_t kMaxFileBytes = kMiB;
constexpr std::size_t kMaxServers = 3;
constexpr std::size_t kMaxSearchDomains = 32;  // Kubernetes has the same limit.
constexpr unsigned kMaxNdots = 15;
constexpr unsigned kMaxTimeoutSeconds = 30;
constexpr unsigned kMaxAttempts = 5;

// Removes the first line from `text`, and returns its words up to any comment.
std::vector<std::string_view> TakeWords(std::string_view& text) {
  std::string_view line = TakeUntil(text, '\n');
  line = Trim(line.substr(0, line.find_first_of("#;")));
  std::vector<std::string_view> words;
  while (!line.empty()) {
    words.push_back(line.substr(0, line.find_first_of(" \t")));
    line = Trim(line.substr(words.back().size()));
  }
  return words;
}

void ApplyOption(std::string_view option, ResolvConf& conf) {
  const std::string_view key = TakeUntil(option, ':');
  if (key == "edns0") conf.edns = true;
  if (key == "use-vc") conf.tcp_only = true;
  unsigned value = 0;
  if (std::from_chars(option.begin(), option.end(), value).ec != std::errc()) return;
  if (key == "ndots") conf.ndots = std::min(value, kMaxNdots);
  if (key == "attempts") conf.attempts = std::clamp(value, 1U, kMaxAttempts);
  if (key == "timeout") {
    conf.timeout = std::chrono::seconds(std::clamp(value, 1U, kMaxTimeoutSeconds));
  }
}

void ApplyKeyword(std::string_view keyword, std::span<const std::string_view> values,
                  ResolvConf& conf) {
  if (keyword == "nameserver") {
    std::string_view interface = values.front();
    const std::optional<IpAddress> ip = IpAddress::Parse(TakeUntil(interface, '%'));
    if (!ip || conf.servers.size() == kMaxServers) return;
    conf.servers.push_back({{*ip}, std::string(IsLinkLocalV6(*ip) ? interface : "")});
  } else if (keyword == "search" || keyword == "domain") {
    conf.search_domains.clear();
    for (const std::string_view domain : values.first(std::min(values.size(), kMaxSearchDomains))) {
      if (domain != ".") conf.search_domains.push_back(CanonicalHostname(domain));
    }
  } else if (keyword == "options") {
    for (const std::string_view option : values) ApplyOption(option, conf);
  }
}

}  // namespace

ResolvConf ResolvConf::Parse(std::string_view text) {
  ResolvConf conf{.servers = {}};
  while (!text.empty()) {
    const std::vector<std::string_view> words = TakeWords(text);
    if (words.size() >= 2) ApplyKeyword(words.front(), std::span(words).subspan(1), conf);
  }
  if (conf.servers.empty()) conf.servers = ResolvConf().servers;
  return conf;
}

Nameserver ResolvConf::ServerAt(const SocketAddress& address) const {
  const auto listed = std::ranges::find(servers, address.ip,
                                        [](const Nameserver& server) { return server.address.ip; });
  return {address, listed == servers.end() ? "" : listed->interface};
}

std::optional<std::string> ResolvConf::ClusterDomain() const {
  const auto pair = std::ranges::adjacent_find(
      search_domains,
      [](const std::string& first, const std::string& second) { return first == "svc." + second; });
  return pair == search_domains.end() ? std::nullopt : std::optional(*std::next(pair));
}

std::vector<std::string> ResolvConf::SearchOrder(std::string_view hostname) const {
  if (hostname.ends_with('.')) return {std::string(hostname)};
  std::vector<std::string> names;
  names.reserve(search_domains.size() + 1);
  for (const std::string& domain : search_domains) {
    names.push_back(fmt::format("{}.{}", hostname, domain));
  }
  const bool looks_whole = std::ranges::count(hostname, '.') >= ndots;
  names.emplace(looks_whole ? names.begin() : names.end(), hostname);
  return names;
}

Hosts Hosts::Parse(std::string_view text) {
  Hosts hosts;
  while (!text.empty()) {
    const std::vector<std::string_view> words = TakeWords(text);
    const std::optional<IpAddress> ip = words.empty() ? std::nullopt : IpAddress::Parse(words[0]);
    if (!ip) continue;
    for (const std::string_view name : std::span(words).subspan(1)) {
      hosts.addresses_[CanonicalHostname(name)].push_back(*ip);
    }
  }
  return hosts;
}

std::optional<Answer> Hosts::Find(const Query& query) const {
  const std::optional<Family> family = query.family();
  Answer answer;
  if (IsWithin(query.name, "localhost")) {
    if (family) answer.addresses.push_back(IpAddress::Loopback(*family));
    return answer;
  }
  if (const auto entry = addresses_.find(query.name); family && entry != addresses_.end()) {
    std::ranges::copy_if(entry->second, std::back_inserter(answer.addresses),
                         [&](const IpAddress& ip) { return ip.family() == family; });
    return answer;
  }
  if (!IsWithin(query.name, "invalid") && !IsWithin(query.name, "onion")) return std::nullopt;
  answer.rcode = Rcode::kNxDomain;
  return answer;
}

// A file that cannot be read just now leaves what was last read, and is tried again next time.
std::optional<std::string> SystemFiles::File::ReadIfChanged() {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  const decltype(stamp) current = {static_cast<std::int64_t>(status.st_ino), status.st_size,
                                   status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
  if (current == stamp) return std::nullopt;
  Result<std::string> text = ReadFilePrefix(path, kMaxFileBytes);
  if (!text) return std::nullopt;
  if (text->size() == kMaxFileBytes) text->resize(text->rfind('\n') + 1);
  stamp = current;
  return std::move(*text);
}

const ResolvConf& SystemFiles::resolv_conf() {
  if (const auto text = resolv_conf_file_.ReadIfChanged()) resolv_conf_ = ResolvConf::Parse(*text);
  return resolv_conf_;
}

const Hosts& SystemFiles::hosts() {
  if (const auto text = hosts_file_.ReadIfChanged()) hosts_ = Hosts::Parse(*text);
  return hosts_;
}

}  // namespace culvert::dns
