// The node agent's packets, through a real socket, to the registry of pods.
// Each piece is a byte of options and a packet. No namespace is entered.
#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <iterator>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "inpod/zds/message.h"
#include "inpod/zds/pod_registry.h"
#include "tests/fuzz/target.h"
#include "zds.pb.h"

namespace culvert::inpod {
namespace {

constexpr unsigned kDescriptorCountBits = 0x03;
constexpr unsigned kNotANamespaceBit = 0x04;
constexpr unsigned kStartFailsBit = 0x08;
constexpr unsigned kReconnectBit = 0x10;
constexpr unsigned kRetryBit = 0x20;

// No pod is started twice, or stopped without running.
struct StrictHost final : PodHost {
  Result<> Start(const PodPtr& pod) override {
    if (failing) return Fail("the port is taken");
    CULVERT_CHECK(running.insert(pod->uid()).second);
    return {};
  }
  void Stop(const std::string& uid, Done done) override {
    CULVERT_CHECK(running.erase(uid) == 1);
    stopping.push_back(std::move(done));
  }

  std::set<std::string> running;
  std::vector<Done> stopping;
  bool failing = false;
};

std::ptrdiff_t CountDescriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

void SendPacket(int socket, std::string packet, const std::vector<int>& descriptors) {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kDescriptorCountBits * sizeof(int))> control{};
  iovec buffer{packet.data(), std::min(packet.size(), 2 * kMaxZdsPacketBytes)};
  msghdr message{.msg_iov = &buffer, .msg_iovlen = 1};
  if (const std::size_t size = descriptors.size() * sizeof(int); size > 0) {
    message.msg_control = control.data();
    message.msg_controllen = CMSG_SPACE(size);
    cmsghdr* part = CMSG_FIRSTHDR(&message);
    *part = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(part), descriptors.data(), size);
  }
  CULVERT_CHECK(::sendmsg(socket, &message, MSG_DONTWAIT) >= 0);
}

// The agent can read it, and can tell a failure from a success.
void CheckAck(const Result<>& outcome) {
  const std::string packet = EncodeZdsAck(outcome ? "" : outcome.error().message);
  istio::workload::zds::WorkloadResponse response;
  CULVERT_CHECK(packet.size() <= kMaxZdsPacketBytes && response.ParseFromString(packet));
  CULVERT_CHECK(response.has_ack() && response.ack().error().empty() == outcome.has_value());
}

void Deliver(PodRegistry& registry, const StrictHost& host, ZdsPacket packet) {
  Result<ZdsRequest> request = DecodeZdsRequest(std::move(packet));
  if (!request) {
    registry.DistrustSnapshot();
    return CheckAck(std::unexpected(request.error()));
  }
  const ZdsRequest::Kind kind = request->kind;
  const std::string uid = request->pod.uid;
  std::set<std::string> others = host.running;
  others.erase(uid);
  const Result<> outcome = registry.Apply(std::move(*request));
  CheckAck(outcome);
  if (kind == ZdsRequest::Kind::kAdd && outcome) CULVERT_CHECK(host.running.contains(uid));
  if (kind == ZdsRequest::Kind::kSnapshotSent && outcome) return;
  CULVERT_CHECK(std::ranges::includes(host.running, others));
}

void Converse(fuzz::Input& input) {
  std::array<int, 2> ends{};
  CULVERT_CHECK(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0);
  const UniqueFd agent(ends[0]);
  const UniqueFd proxy(ends[1]);
  const UniqueFd netns(::open("/proc/self/ns/net", O_RDONLY));
  const UniqueFd other(::open("/dev/null", O_RDONLY));
  StrictHost host;
  PodRegistry registry(host, 0);
  while (!input.empty()) {
    const unsigned options = input.U8();
    const int descriptor = (options & kNotANamespaceBit) != 0 ? other.get() : netns.get();
    host.failing = (options & kStartFailsBit) != 0;
    if ((options & kReconnectBit) != 0) registry.BeginSnapshot();
    if ((options & kRetryBit) != 0) registry.RetryPending();
    SendPacket(agent.get(), input.Piece(), std::vector(options & kDescriptorCountBits, descriptor));
    Deliver(registry, host, ReceiveZdsPacket(proxy.get()).value());
    CULVERT_CHECK(registry.stats().active == host.running.size());
  }
  bool settled = false;
  registry.WhenSettled([&] { settled = true; });
  CULVERT_CHECK(settled == host.stopping.empty());
  for (PodHost::Done& done : host.stopping) done();
  const PodRegistry::Stats stats = registry.stats();
  CULVERT_CHECK(settled && stats.started == stats.stopped + stats.active);
}

void FuzzZds(fuzz::Input& input) {
  const std::ptrdiff_t descriptors = CountDescriptors();
  Converse(input);
  CULVERT_CHECK(CountDescriptors() == descriptors);
}

const fuzz::Registration kZdsTarget("zds", FuzzZds);

}  // namespace
}  // namespace culvert::inpod
