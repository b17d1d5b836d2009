// The parts of ServedPod that refuse and cut connections when the pod is over its budget.

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "proxy/pod/served_pod.h"

namespace culvert::proxy {
namespace {

constexpr std::size_t kMaxHandshakes = 512;
// Up to this many handshakes are never evicted, even when the budget is short.
constexpr std::size_t kOrdinaryHandshakes = 16;

constexpr std::string_view kShedCause = "connection closed: the pod is over its memory budget";

}  // namespace

// The last of the pod's share is kept from the caller that has taken most of it.
bool ServedPod::Admit(Cost cost, Direction direction, const SocketAddress& source) {
  const std::string_view shortage = account_.Shortage(
      cost, callers_.HasMost(source.ip) ? Pressure::kRefused : Pressure::kExhausted);
  if (shortage.empty()) return true;
  account_.Reached(shortage);
  context_.metrics.Refused(
      Reason::kOverloaded, direction, source, {},
      fmt::format("{}/{} is over its budget of {}", pod_->ns(), pod_->name(), shortage),
      context_.loop.WallNow());
  return false;
}

Handshakes& ServedPod::MakeRoomForHandshake() {
  if (handshakes_.size() >= kMaxHandshakes) DropHandshake();
  return handshakes_;
}

// Anyone can begin a handshake, so handshakes must not keep real connections out, or get them cut.
bool ServedPod::EvictHandshake() {
  if (handshakes_.size() <= kOrdinaryHandshakes) return false;
  DropHandshake();
  return true;
}

void ServedPod::DropHandshake() {
  account_.Reached("handshakes");
  Remove(handshakes_.EvictionCandidate());
}

// Credit that peers were given cannot be taken back, so slowing a pod does not bound it.
bool ServedPod::Shed() {
  std::size_t bytes = account_.BytesToShed();
  while (bytes > 0 && EvictHandshake()) bytes = account_.BytesToShed();
  if (bytes == 0) return true;
  if (account_.HoldsLittle(context_.options.worker_count)) return false;
  struct Queue {
    std::size_t bytes;
    Flow* flow;  // One of these two is set.
    hbone::Tunnel* tunnel;
  };
  std::vector<Queue> queues;
  const auto consider = [&queues](const Queue& queue) {
    if (queue.bytes > 0) queues.push_back(queue);
  };
  for (Flow& flow : flows_) consider({flow.Queued(), &flow, nullptr});
  pool_.ForEachTunnel([&](const hbone::PoolKey& /*key*/, hbone::Tunnel& tunnel) {
    consider({tunnel.session().queued(), nullptr, &tunnel});
  });
  std::ranges::sort(queues, std::greater(), &Queue::bytes);
  for (const Queue& queue : queues) {
    account_.Reached("memory_cut");
    if (queue.flow != nullptr) {
      Cut(*queue.flow, kShedCause, log::Level::kError);
    } else {
      queue.tunnel->Abort(Failure::Local(Reason::kOverloaded, std::string(kShedCause)));
    }
    if (queue.bytes >= bytes) break;
    bytes -= queue.bytes;
  }
  return true;
}

}  // namespace culvert::proxy
