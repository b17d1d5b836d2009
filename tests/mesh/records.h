// Short ways to write the records of a test mesh.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/address.h"
#include "base/random.h"
#include "mesh/model.h"
#include "mesh/policy.h"

namespace culvert::mesh::test {

inline IpAddress Ip(std::string_view text) { return IpAddress::Parse(text).value(); }
inline SocketAddress At(std::string_view text) { return SocketAddress::Parse(text).value(); }
inline Cidr Prefix(std::string_view text) { return Cidr::Parse(text).value(); }
inline SpiffeId Id(std::string_view ns, std::string_view account) {
  return SpiffeId::Make("cluster.local", ns, account).value();
}

inline std::string UidOf(std::string_view name) { return fmt::format("c//Pod/ns/{}", name); }

// Makes a meshed pod in the namespace "ns", whose service account has its name.
inline Workload Pod(std::string_view name, std::initializer_list<std::string_view> ips) {
  Workload pod{.uid = UidOf(name),
               .name = std::string(name),
               .ns = "ns",
               .service_account = name,
               .protocol = TunnelProtocol::kHbone};
  for (const std::string_view ip : ips) pod.ips.push_back(Ip(ip));
  return pod;
}

inline Workload MemberOf(std::string_view hostname, Workload workload,
                         std::vector<Port> ports = {}) {
  std::vector<Membership> services(workload.services.begin(), workload.services.end());
  services.push_back({{"ns", hostname}, std::move(ports)});
  workload.services = std::move(services);
  return workload;
}

// Makes a service in the namespace "ns". An address with a slash is a prefix.
inline Service Svc(std::string_view hostname, std::initializer_list<std::string_view> vips,
                   std::vector<Port> ports = {{80, 8080}}) {
  Service service{.name = hostname, .ns = "ns", .hostname = hostname, .ports = std::move(ports)};
  for (const std::string_view vip : vips) service.cidr_vips.push_back({.cidr = Prefix(vip)});
  return service;
}

inline Gateway ByAddress(std::string_view ip, std::string_view network = "") {
  return {.destination = NetworkAddress{network, Ip(ip)}, .hbone_port = 15008};
}
inline Gateway ByHostname(std::string_view hostname) {
  return {.destination = NamespacedHostname{"ns", hostname}, .hbone_port = 15008};
}

// Makes a global policy with one rule of one match.
inline Policy PolicyOf(std::string_view name, Policy::Action action, Match match) {
  return {.name = name, .ns = "ns", .action = action, .rules = {Rule{Clause{std::move(match)}}}};
}
inline Policy Allow(std::string_view name, Match match) {
  return PolicyOf(name, Policy::Action::kAllow, std::move(match));
}
inline Policy Deny(std::string_view name, Match match) {
  return PolicyOf(name, Policy::Action::kDeny, std::move(match));
}

// Seeded choices for the property tests.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed) {}

  std::size_t Below(std::size_t bound) { return random_.Below(bound); }
  bool OneIn(std::size_t odds) { return Below(odds) == 0; }
  template <typename T>
  T Among(std::initializer_list<T> choices) {
    return *(choices.begin() + Below(choices.size()));
  }
  // Returns up to `most` results of `make`.
  template <typename Make>
  auto Several(std::size_t most, const Make& make) {
    std::vector<decltype(make())> items;
    for (std::size_t left = Below(most + 1); left > 0; --left) items.push_back(make());
    return items;
  }

 private:
  Random random_;
};

}  // namespace culvert::mesh::test
