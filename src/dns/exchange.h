// One query sent to one server.
#pragma once

#include <functional>

#include "base/address.h"
#include "base/error.h"
#include "base/pinned.h"
#include "dns/message.h"
#include "dns/nameserver.h"
#include "inpod/pod.h"
#include "io/socket.h"
#include "io/watch.h"

namespace culvert::dns {

// Each exchange has a random id, unless the query is verbatim, and a connected socket of its own,
// so the kernel picks a random port and drops what comes from anyone else. A message with another
// id or question is ignored. It sets no deadline: destroy it to give up.
class Exchange final : Pinned, io::Channel::Listener {
 public:
  // The callback runs from the loop, at most once for each Start(), and may destroy the exchange.
  using Callback = std::function<void(Result<Message>)>;

  Exchange(io::Loop& loop, const Query& query, Callback callback);
  ~Exchange() override { Close(); }

  [[nodiscard]] Result<> Start(const inpod::Pod& from, const Nameserver& server,
                               Transport transport);
  // Sends the datagram again. It does nothing over TCP.
  [[nodiscard]] Result<> Repeat();

 private:
  void OnReadable();
  void OnData(MutableBytes data) override;
  void OnEnd() override { Complete(Fail("connection closed before the answer")); }
  void OnWritable() override {}
  void OnFailed(const Failure& failure) override {
    Complete(std::unexpected(Error{failure.message, failure.code}));
  }
  void Complete(Result<Message> result);
  void Close();

  io::Loop& loop_;
  Message query_;
  bool keeps_id_;
  Callback callback_;
  io::Handle<io::Watch> udp_;
  io::Handle<io::Socket> tcp_;
  Message received_;
};

}  // namespace culvert::dns
