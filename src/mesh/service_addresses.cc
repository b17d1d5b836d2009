#include "mesh/service_addresses.h"

#include <cstdint>

namespace culvert::mesh {
namespace {

std::uint64_t PrefixHash(const NetworkCidr& vip) {
  return Hash(vip.network, vip.cidr.network(), vip.cidr.prefix_length());
}

std::pair<Family, unsigned> PrefixLengthOf(const NetworkCidr& vip) {
  return {vip.cidr.network().family(), vip.cidr.prefix_length()};
}

}  // namespace

void ServiceAddresses::Add(const Service& service) {
  for (const NetworkAddress& vip : service.vips) exact_.Insert(Hash(vip.network, vip.ip), &service);
  for (const NetworkCidr& vip : service.cidr_vips) {
    prefixes_.Insert(PrefixHash(vip), {.service = &service, .vip = &vip});
    ++prefix_lengths_[PrefixLengthOf(vip)];
  }
}

void ServiceAddresses::Remove(const Service& service) {
  for (const NetworkAddress& vip : service.vips) {
    exact_.Erase(Hash(vip.network, vip.ip), [&](const Service* held) { return held == &service; });
  }
  for (const NetworkCidr& vip : service.cidr_vips) {
    prefixes_.Erase(PrefixHash(vip), [&](const Prefix& held) { return held.vip == &vip; });
    if (--prefix_lengths_[PrefixLengthOf(vip)] == 0) prefix_lengths_.erase(PrefixLengthOf(vip));
  }
}

}  // namespace culvert::mesh
