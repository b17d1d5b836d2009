// The parts of Tunnel that end its trust in the peer.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <tuple>
#include <utility>

#include "hbone/tunnel.h"
#include "tls/handshake/verify.h"
#include "tls/x509/revocation.h"

namespace culvert::hbone {
namespace {

// These bound how long before an expiry a tunnel retires. The least is what a graceful retirement
// may take.
constexpr Duration kLeastLead = std::chrono::seconds(1);
constexpr Duration kMostLead = std::chrono::minutes(1);
// Tunnels look for another path at random times within this, so that their worker is not held up.
constexpr Duration kRecheckSpread = std::chrono::seconds(1);
// This keeps a far expiry from overflowing the timer.
constexpr Duration kLongestRecheckWait = std::chrono::days(1);

// The next tunnel may meet the same certificate. A lead that shrinks with the time that is left
// makes that a few more handshakes, and not a loop.
Duration RetirementLead(Duration left) {
  if (left <= 2 * kLeastLead) return Duration::zero();
  return std::clamp(left / 4, kLeastLead, kMostLead);
}

}  // namespace

void Tunnel::SetRoots(tls::RootsPtr roots) {
  roots_ = std::move(roots);
  next_roots_.reset();
  RecheckTrust();
}

void Tunnel::ExpectRoots(tls::RootsPtr roots) {
  if (state_ != State::kOpen || trust_ != Trust::kHolds || EndsAmong(*roots)) return;
  next_roots_ = std::move(roots);
  const auto spread = static_cast<std::uint64_t>(kRecheckSpread.count());
  trust_timer_.Start(std::min(Duration(context_.loop.random().Below(spread)),
                              std::max(recheck_at_ - TrustClock(), Duration::zero())));
}

bool Tunnel::CheckTrust() {
  if (TrustClock() >= recheck_at_) RecheckTrust();
  return trust_ != Trust::kEnded;
}

WallTime Tunnel::TrustClock() const {
  return std::max(context_.loop.WallNow(), wall_origin_ + context_.loop.now().time_since_epoch());
}

bool Tunnel::EndsAmong(const tls::Roots& roots) const {
  return roots.Holds(tls_.peer_chain().back());
}

WallTime Tunnel::FirstExpiry() const {
  const WallTime peers = tls_.peer().path_expiry;
  return session_.is_server() ? peers : std::min(peers, tls_.own_expiry());
}

void Tunnel::PlanRetirement() {
  const WallTime expiry = FirstExpiry();
  recheck_at_ = expiry - RetirementLead(expiry - TrustClock());
}

// The handshake used the roots of its start, and a peer can send its Finished seconds after its
// certificate.
Result<> Tunnel::ConfirmPeer() {
  const WallTime now = TrustClock();
  if (now < tls_.peer().path_expiry && EndsAmong(*roots_)) return {};
  return FindPath(*roots_, now);
}

Result<> Tunnel::FindPath(const tls::Roots& roots, WallTime when) {
  Result<tls::Peer> peer =
      tls::VerifyAgain(tls_.peer(), /*is_client=*/session_.is_server(), roots, when);
  if (!peer) return std::unexpected(std::move(peer).error());
  if (context_.revocations) {
    Result<> clear = context_.revocations->Check(peer->chain);
    if (clear) clear = context_.revocations->CheckSignatures(peer->chain);
    if (!clear) return clear;
  }
  tls_.ReplacePeer(*std::move(peer));
  PlanRetirement();
  return {};
}

void Tunnel::RecheckTrust() {
  if (state_ != State::kOpen || trust_ == Trust::kEnded) return;
  const WallTime now = TrustClock();
  if (tls::RootsPtr next = std::exchange(next_roots_, nullptr)) {
    if (FindPath(*next, now)) {
      roots_ = std::move(next);
    } else {
      trust_ = Trust::kRootLeaving;
      RetireFor(Retirement::kRootRemoved);
    }
  }
  const tls::Peer& peer = tls_.peer();
  if (roots_ && !EndsAmong(*roots_) && (trust_ == Trust::kRootLeaving || !FindPath(*roots_, now))) {
    return EndTrust(now < peer.leaf_expiry ? Retirement::kRootRemoved : Retirement::kPeerExpiry);
  }
  // A CA that is about to expire may have been issued again. Nothing can replace the leaf.
  if (now >= recheck_at_ && roots_ && peer.path_expiry < peer.leaf_expiry &&
      peer.path_expiry == FirstExpiry()) {
    std::ignore = FindPath(*roots_, std::max(now, peer.path_expiry));
  }
  if (now >= peer.path_expiry) return EndTrust(Retirement::kPeerExpiry);
  if (now >= recheck_at_) {
    RetireFor(FirstExpiry() < peer.path_expiry ? Retirement::kOwnExpiry : Retirement::kPeerExpiry);
    recheck_at_ = peer.path_expiry;
  }
  trust_timer_.Start(std::min(recheck_at_ - now, kLongestRecheckWait));
}

void Tunnel::RetireFor(Retirement cause) {
  if (!session_.retiring()) owner_->OnRetiring(cause);
  Retire();
}

void Tunnel::EndTrust(Retirement cause) {
  if (!session_.retiring()) owner_->OnRetiring(cause);
  trust_ = Trust::kEnded;
  trust_timer_.Cancel();
  session_.RefuseNewStreams();
}

}  // namespace culvert::hbone
