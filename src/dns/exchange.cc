#include "dns/exchange.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <utility>

namespace culvert::dns {
namespace {

constexpr std::size_t kResponseReadBytes = 16 * kKiB;

Result<Message> ReceiveDatagram(int fd) {
  const ssize_t size = ::recv(fd, nullptr, 0, MSG_PEEK | MSG_TRUNC);
  if (size < 0) return FailErrno("receive", errno);
  Message datagram(static_cast<std::size_t>(size));
  const ssize_t count = ::recv(fd, datagram.data(), datagram.size(), 0);
  if (count < 0) return FailErrno("receive", errno);
  datagram.resize(static_cast<std::size_t>(count));
  return datagram;
}

}  // namespace

Exchange::Exchange(io::Loop& loop, const Query& query, Callback callback)
    : loop_(loop), query_(query.wire), keeps_id_(query.verbatim), callback_(std::move(callback)) {}

Result<> Exchange::Start(const inpod::Pod& from, const Nameserver& server, Transport transport) {
  Close();
  // The id comes from the kernel, because the loop's own generator can be predicted from its
  // output.
  if (!keeps_id_) SetId(query_, static_cast<std::uint16_t>(loop_.engine().Seed()));
  Result<UniqueFd> fd = server.OpenSocket(from, transport);
  if (!fd) return std::unexpected(fd.error());
  if (transport == Transport::kTcp) {
    tcp_ = io::Socket::Dial(loop_, std::move(*fd), server.address);
    tcp_->Listen(*this);
    tcp_->Write(Framed(query_));
    tcp_->Pace(kResponseReadBytes, 0);
    return {};
  }
  const RawSocketAddress raw = server.address.ToRaw();
  if (::connect(fd->get(), raw.get(), raw.length) != 0) return FailErrno("connect", errno);
  udp_ = io::Watch::Start(loop_, std::move(*fd), [this] { OnReadable(); });
  return Repeat();
}

Result<> Exchange::Repeat() {
  if (!udp_ || ::send(udp_->fd(), query_.data(), query_.size(), 0) >= 0) return {};
  return FailErrno("send", errno);
}

void Exchange::OnReadable() {
  Result<Message> datagram = ReceiveDatagram(udp_->fd());
  if (datagram ? RespondsTo(*datagram, query_) : datagram.error().code != EAGAIN) {
    Complete(std::move(datagram));
  }
}

void Exchange::OnData(MutableBytes data) {
  received_.insert(received_.end(), data.begin(), data.end());
  std::optional<Message> response = TakeFrame(received_);
  if (!response) return tcp_->Pace(kResponseReadBytes, 0);
  // Nobody else can write to this connection, so no better answer will follow.
  if (!RespondsTo(*response, query_)) return Complete(Fail("the answer is to another query"));
  Complete(std::move(*response));
}

void Exchange::Complete(Result<Message> result) {
  Close();
  const Callback callback = callback_;
  callback(std::move(result));
}

void Exchange::Close() {
  if (tcp_) tcp_->Finish();
  tcp_.reset();
  udp_.reset();
  received_ = Message();
}

}  // namespace culvert::dns
