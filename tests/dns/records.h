// Records of the mesh, as the control plane makes them.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "tests/dns/harness.h"

namespace culvert::dns::testing {

inline mesh::Service Host(std::string_view hostname, std::string_view ns, const Texts& vips) {
  mesh::Service service{.name = "entry", .ns = ns, .hostname = hostname};
  for (const std::string& vip : vips) service.vips.push_back({.ip = Ip(vip)});
  return service;
}

inline mesh::Service Kube(std::string_view name, std::string_view ns, const Texts& vips,
                          std::string_view domain = "cluster.local") {
  mesh::Service service = Host(fmt::format("{}.{}.svc.{}", name, ns, domain), ns, vips);
  service.name = name;
  return service;
}

inline mesh::Workload Member(const mesh::Service& service, const std::string& name,
                             const Texts& ips) {
  mesh::Workload member{.uid = name + ips.front(), .name = name, .ns = service.ns};
  for (const std::string& ip : ips) member.ips.push_back(Ip(ip));
  member.services = {mesh::Membership{.service = {service.ns, service.hostname}}};
  return member;
}

}  // namespace culvert::dns::testing
