// A two-way stream of bytes with TCP's manners: a socket, or a stream of a tunnel.
#pragma once

#include <cerrno>
#include <cstddef>

#include "base/bytes.h"
#include "base/error.h"
#include "io/byte_queue.h"
#include "io/owned_descriptor.h"

namespace culvert::io {

// Whether a channel's failure is the far application's own doing, and no fault of the path.
[[nodiscard]] inline bool IsReset(const Error& error) {
  return error.code == ECONNRESET || error.code == EPIPE;
}

// Events come from the loop, never from inside a call on the channel.
//
// Dropping the handle resets the connection, after a last try at sending what is queued, unless
// Finish() was called and everything was sent. So nothing that goes wrong looks like a clean end.
class Channel {
 public:
  class Listener {
   public:
    // A channel that was dialled has been answered.
    virtual void OnOpened() {}
    // `data` is valid during the call, and may be overwritten, except for what has been passed to a
    // Write(). All of it must be taken.
    virtual void OnData(MutableBytes data) = 0;
    // In place of OnData(), for bytes that a coupled socket has already written to its partner.
    virtual void OnForwarded(std::size_t /*bytes*/) {}
    // The peer has finished sending. Writing goes on.
    virtual void OnEnd() = 0;
    // Room(), Backlog() or Finished() may have changed.
    virtual void OnWritable() = 0;
    // The peer has closed and takes no more, but not all that it sent has been read. Once.
    virtual void OnWritesRefused() {}
    // The last event. It can follow OnEnd(), which then still vouches for the bytes before it.
    virtual void OnFailed(const Error& error) = 0;

   protected:
    Listener() = default;
    virtual ~Listener() = default;
  };

  // What one Pace() asks for when the reader has no limit of its own.
  static constexpr std::size_t kAnyAmount = kMaxReceiveBytes;

  void Listen(Listener& listener) { listener_ = &listener; }
  [[nodiscard]] Listener* listener() const { return listener_; }

  // Asks for data: call it to start, after each OnData(), and when either figure changes.
  // The reader can take `room` more bytes, and still holds `backlog` of those that it was given.
  // A socket delivers no more than `room`. A tunnel stream cannot refuse what it has given credit
  // for, so it withholds credit for `backlog`.
  virtual void Pace(std::size_t room, std::size_t backlog) = 0;

  // How much a writer that can wait should write now. More is queued, never refused.
  [[nodiscard]] virtual std::size_t Room() = 0;
  // Bytes written and not yet passed to the layer beneath.
  [[nodiscard]] std::size_t Backlog() const { return outgoing_.size(); }
  // The memory that holds them.
  [[nodiscard]] std::size_t Footprint() const { return outgoing_.footprint(); }
  // Bytes that a reset would destroy: the backlog, and what the layer beneath would drop.
  [[nodiscard]] virtual std::size_t Undelivered() const = 0;

  // Once the connection is broken, writes are discarded.
  virtual void Write(Bytes bytes) = 0;
  // Writing in place: fill a prefix of Reserve()'s space, and Commit() it.
  [[nodiscard]] MutableBytes Reserve(std::size_t min_bytes) { return outgoing_.Reserve(min_bytes); }
  void Commit(std::size_t bytes) {
    outgoing_.Commit(bytes);
    OnQueued();
  }

  // Ends this direction after the backlog. Nothing may be written afterwards.
  virtual void Finish() = 0;
  // Whether that end has been passed to the layer beneath.
  [[nodiscard]] virtual bool Finished() const = 0;
  // Makes dropping the handle a reset even after Finish().
  virtual void ResetOnRelease() = 0;

 protected:
  friend Releaser;

  Channel() = default;
  virtual ~Channel() = default;

  virtual void Release() = 0;
  virtual void OnQueued() = 0;

  void ForgetListener() { listener_ = nullptr; }
  [[nodiscard]] ByteQueue& outgoing() { return outgoing_; }
  [[nodiscard]] const ByteQueue& outgoing() const { return outgoing_; }

 private:
  Listener* listener_ = nullptr;
  ByteQueue outgoing_;
};

}  // namespace culvert::io
