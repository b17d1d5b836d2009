// A connection to a server for zone transfers, whose responses take any number of messages.
#pragma once

#include "base/error.h"
#include "base/pinned.h"
#include "dns/forward.h"
#include "dns/message.h"
#include "io/socket.h"

namespace culvert::dns {

// A transfer passes on whole messages unchanged, and holds at most one. Only the client can tell
// where a transfer ends, so this lasts until either side closes. It sets no deadline.
class ZoneTransfer final : Pinned, io::Channel::Listener {
 public:
  // Both callbacks run from the loop.
  class Client {
   public:
    // This callback must not destroy the transfer.
    virtual void OnTransferMessage(const Message& message) = 0;
    // The transfer's state may have changed. This callback may destroy the transfer.
    virtual void OnTransferProgress() = 0;

   protected:
    Client() = default;
    virtual ~Client() = default;
  };

  ZoneTransfer(Origin& origin, Client& client) : origin_(origin), client_(client) {}
  ~ZoneTransfer() override { Close(); }

  // The first query opens the connection, and later ones share it.
  [[nodiscard]] Result<> Send(const Nameserver& server, const Query& query);
  // Call this again after each event. The server is read only while the client has room.
  void Pace(bool client_has_room);
  // Tells the server that no further query will come.
  void Finish();

  [[nodiscard]] bool open() const { return static_cast<bool>(socket_); }
  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] bool has_unsent_query() const { return socket_ && socket_->Backlog() > 0; }

 private:
  void OnData(MutableBytes data) override;
  void OnEnd() override;
  void OnWritable() override { client_.OnTransferProgress(); }
  void OnFailed(const Failure& /*failure*/) override { OnEnd(); }
  void Close();

  Origin& origin_;
  Client& client_;
  QuerySlot slot_;
  io::Handle<io::Socket> socket_;
  Message received_;
  Message failure_reply_;  // Sent if the last query gets no message.
  bool finished_ = false;
  bool ended_ = false;
};

}  // namespace culvert::dns
