// The parts of ServedPod that keep its tunnels under its present roots.

#include <array>
#include <string_view>
#include <utility>

#include "proxy/pod/served_pod.h"

namespace culvert::proxy {
namespace {

struct RetirementText {
  std::string_view label;
  std::string_view sentence;
};

constexpr auto kRetirementTexts = std::to_array<RetirementText>({
    {"peer_certificate", "a certificate on the peer's path is at the end of its life"},
    {"own_certificate", "the certificate that we presented is at the end of its life"},
    {"root_removed", "the peer's certificate leads to none of the pod's new roots"},
});
static_assert(kRetirementTexts.size() == std::to_underlying(hbone::Retirement::kRootRemoved) + 1);

}  // namespace

bool ServedPod::HasIdentity(const SpiffeId& identity) const {
  const SpiffeId* own = last_record_ ? last_record_->identity() : nullptr;
  return own != nullptr && *own == identity;
}

void ServedPod::FindRoots() {
  const SpiffeId* identity = last_record_ ? last_record_->identity() : nullptr;
  if (identity == nullptr) return;
  const CredentialsPtr credentials =
      context_.credentials.Find(*identity, context_.loop.WallNow()).value_or(nullptr);
  if (credentials) SetRoots(*identity, credentials->anchors());
}

void ServedPod::SetRoots(const SpiffeId& identity, const tls::RootsPtr& roots) {
  if (!HasIdentity(identity) || roots == roots_) return;
  roots_ = roots;
  ForEachTunnel([&](hbone::Tunnel& tunnel) { tunnel.SetRoots(roots); });
}

void ServedPod::ExpectRoots(const SpiffeId& identity, const tls::RootsPtr& roots) {
  if (!HasIdentity(identity)) return;
  ForEachTunnel([&](hbone::Tunnel& tunnel) { tunnel.ExpectRoots(roots); });
}

void ServedPod::ForEachTunnel(const std::function<void(hbone::Tunnel&)>& visit) {
  for (const Flow& flow : flows_) {
    if (hbone::Tunnel* tunnel = flow.tunnel()) visit(*tunnel);
  }
  pool_.ForEachTunnel([&](const hbone::PoolKey& /*key*/, hbone::Tunnel& tunnel) { visit(tunnel); });
}

void ServedPod::ReportRetirement(Direction direction, const SocketAddress& peer,
                                 const hbone::Tunnel& tunnel, hbone::Retirement cause) const {
  const RetirementText& text = kRetirementTexts.at(std::to_underlying(cause));
  context_.metrics.TunnelRetired(direction, text.label);
  log::Info(log::kProxy, "retiring the tunnel of {}/{} {} {} at {}: {}", pod_->ns(), pod_->name(),
            direction == Direction::kInbound ? "from" : "to", tunnel.peer_identity()->uri(), peer,
            text.sentence);
}

}  // namespace culvert::proxy
