// The proxy's own resolv.conf and hosts file.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "base/time.h"
#include "dns/message.h"
#include "dns/nameserver.h"
#include "dns/options.h"

namespace culvert::dns {

// The defaults and the caps are those of resolv.conf(5).
struct ResolvConf {
  // The list is never empty. The servers' ports are not set.
  std::vector<Nameserver> servers = {{.address = {IpAddress::Loopback(Family::kV4)}}};
  std::vector<std::string> search_domains;
  unsigned ndots = 1;
  Duration timeout = std::chrono::seconds(5);
  unsigned attempts = 2;  // The total, which is at least one.
  bool edns = false;
  bool tcp_only = false;

  // Like the C library, it skips what it does not understand.
  [[nodiscard]] static ResolvConf Parse(std::string_view text);
  // Returns the server at `address`, with the interface that is listed for it, if any.
  [[nodiscard]] Nameserver ServerAt(const SocketAddress& address) const;
  // Returns the D of a search list that holds "svc.D" and "D", as the kubelet writes it.
  [[nodiscard]] std::optional<std::string> ClusterDomain() const;
  // Returns the names to try for `hostname`, in order.
  [[nodiscard]] std::vector<std::string> SearchOrder(std::string_view hostname) const;
};

class Hosts {
 public:
  [[nodiscard]] static Hosts Parse(std::string_view text);

  // Answers for the names in the file, and for those that RFC 6761 and RFC 7686 keep from every
  // resolver.
  [[nodiscard]] std::optional<Answer> Find(const Query& query) const;

 private:
  std::map<std::string, std::vector<IpAddress>> addresses_;
};

// Reads each file again whenever it has changed. A reference holds until the next call.
class SystemFiles {
 public:
  explicit SystemFiles(const Options& options)
      : resolv_conf_file_{options.resolv_conf_path}, hosts_file_{options.hosts_path} {}

  [[nodiscard]] const ResolvConf& resolv_conf();
  [[nodiscard]] const Hosts& hosts();

 private:
  struct File {
    std::string path;
    std::array<std::int64_t, 4> stamp{};

    [[nodiscard]] std::optional<std::string> ReadIfChanged();
  };

  File resolv_conf_file_;
  File hosts_file_;
  ResolvConf resolv_conf_;
  Hosts hosts_;
};

}  // namespace culvert::dns
