#include "inpod/zds/message.h"

#include <array>
#include <utility>

#include "base/text.h"
#include "base/unix_socket.h"
#include "zds.pb.h"

namespace culvert::inpod {
namespace {

namespace wire = istio::workload::zds;

// Two are enough to tell one from several. The kernel closes those that do not fit.
constexpr std::size_t kMaxDescriptors = 2;
// Escaping can make each byte four.
constexpr std::size_t kMaxAckErrorBytes = 250;
static_assert((kMaxAckErrorBytes * 4) + 16 <= kMaxZdsPacketBytes);

Result<ZdsRequest> Convert(const wire::WorkloadRequest& request) {
  using Kind = ZdsRequest::Kind;
  if (request.has_add()) {
    const wire::WorkloadInfo& info = request.add().workload_info();
    return ZdsRequest{
        Kind::kAdd, {request.add().uid(), info.name(), info.namespace_(), info.service_account()}};
  }
  if (request.has_keep()) return ZdsRequest{Kind::kKeep, {request.keep().uid()}};
  if (request.has_del()) return ZdsRequest{Kind::kDelete, {request.del().uid()}};
  if (request.has_snapshot_sent()) return ZdsRequest{Kind::kSnapshotSent};
  return Fail("request has no known payload");
}

}  // namespace

Result<ZdsPacket> ReceiveZdsPacket(int socket) {
  std::array<char, kMaxZdsPacketBytes> bytes{};
  iovec buffer{bytes.data(), bytes.size()};
  Result<ReceivedPacket> packet = ReceiveUnixPacket(socket, {&buffer, 1}, kMaxDescriptors);
  if (!packet) return std::unexpected(packet.error());
  return ZdsPacket{std::string(bytes.data(), packet->size), std::move(packet->descriptors),
                   packet->data_truncated};
}

Result<ZdsRequest> DecodeZdsRequest(ZdsPacket packet) {
  if (packet.truncated) return Fail("request is longer than {} bytes", kMaxZdsPacketBytes);
  wire::WorkloadRequest message;
  if (!message.ParseFromString(packet.bytes)) return Fail("request is not a WorkloadRequest");
  Result<ZdsRequest> request = Convert(message);
  if (!request) return request;
  if (request->kind != ZdsRequest::Kind::kAdd) {
    if (!packet.descriptors.empty()) return Fail("only an add may carry a descriptor");
    return request;
  }
  if (packet.descriptors.size() != 1) {
    return Fail("add of {} carries {}", request->pod.uid,
                packet.descriptors.empty() ? "no descriptor" : "several descriptors");
  }
  request->netns = std::move(packet.descriptors.front());
  return request;
}

std::string EncodeZdsHello() {
  wire::ZdsHello hello;
  hello.set_version(wire::V1);
  return hello.SerializeAsString();
}

std::string EncodeZdsAck(std::string_view error) {
  wire::WorkloadResponse response;
  // The agent rejects a string that is not UTF-8, as a cut may leave it.
  response.mutable_ack()->set_error(Printable(error.substr(0, kMaxAckErrorBytes)));
  return response.SerializeAsString();
}

}  // namespace culvert::inpod
