#include "dns/zone_transfer.h"

#include <optional>
#include <utility>

namespace culvert::dns {
namespace {

constexpr std::size_t kTransferReadBytes = 16 * kKiB;

}  // namespace

Result<> ZoneTransfer::Send(const Nameserver& server, const Query& query) {
  if (ended_) return Fail("{} has closed the connection", server);
  if (!socket_) {
    QuerySlot slot = TakeQuerySlot(origin_, /*sockets=*/1, kMaxMessageBytes);
    if (!slot) return Fail("too many queries in flight");
    Result<UniqueFd> fd = server.OpenSocket(*origin_.pod, Transport::kTcp);
    if (!fd) return FailWith(server.ToString(), fd.error());
    slot_ = std::move(slot);
    socket_ = io::Socket::Dial(origin_.loop, std::move(*fd), server.address);
    socket_->Listen(*this);
  }
  socket_->Write(Framed(query.wire));
  failure_reply_ = MakeReply(query, {.rcode = Rcode::kServFail}, kPlainUdpBytes);
  return {};
}

void ZoneTransfer::Pace(bool client_has_room) {
  if (socket_) socket_->Pace(client_has_room ? kTransferReadBytes : 0, 0);
}

void ZoneTransfer::Finish() {
  if (socket_ && !std::exchange(finished_, true)) socket_->Finish();
}

void ZoneTransfer::OnData(MutableBytes data) {
  received_.insert(received_.end(), data.begin(), data.end());
  while (const std::optional<Message> message = TakeFrame(received_)) {
    failure_reply_.clear();
    client_.OnTransferMessage(*message);
  }
  client_.OnTransferProgress();
}

void ZoneTransfer::OnEnd() {
  Close();
  ended_ = true;
  if (!failure_reply_.empty()) client_.OnTransferMessage(failure_reply_);
  client_.OnTransferProgress();
}

void ZoneTransfer::Close() {
  Finish();
  socket_.reset();
  slot_.reset();
  received_ = Message();
}

}  // namespace culvert::dns
