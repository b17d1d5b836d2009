// The interface of a two-way byte stream that behaves like TCP: a socket, or a tunnel's stream.
#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>

#include "base/bytes.h"
#include "base/error.h"
#include "base/failure.h"
#include "io/byte_queue.h"
#include "io/channel_state.h"
#include "io/owned_descriptor.h"

namespace culvert::io {

class Channel;
class Movable;
class Socket;

// The streams of the tunnels that have been exported so far.
using StreamReferences = std::unordered_map<const Channel*, StreamReference>;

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
    // This replaces OnData() for bytes that a coupled socket has already spliced to its partner.
    virtual void OnForwarded(std::size_t /*bytes*/) {}
    // The peer has finished sending. Writing goes on.
    virtual void OnEnd() = 0;
    // Room(), Backlog() or Finished() may have changed.
    virtual void OnWritable() = 0;
    // The peer has closed and takes no more, but not all that it sent has been read. This comes
    // at most once.
    virtual void OnWritesRefused() {}
    // The peer has reset the connection, and not all that arrived before has been read. This may
    // come many times. If it returns true, reading goes on and OnFailed() follows the last byte.
    [[nodiscard]] virtual bool OnReset() { return false; }
    // This is the last event. If OnEnd() came first, the bytes before it are still complete.
    virtual void OnFailed(const Failure& failure) = 0;
    // Returns what moves with the channel in a handover. While it is null, the handover waits.
    [[nodiscard]] virtual Movable* movable() { return nullptr; }

   protected:
    Listener() = default;
    virtual ~Listener() = default;
  };

  enum class Carrier : std::uint8_t {
    kKernel,
    kTunnel,
    kNone,  // It is a stream that has closed, or whose tunnel has gone.
  };

  // A reader that has no limit of its own passes this to Pace().
  static constexpr std::size_t kAnyAmount = kMaxReceiveBytes;

  void Listen(Listener& listener) { listener_ = &listener; }
  [[nodiscard]] Movable* movable_reader() const {
    return listener_ != nullptr ? listener_->movable() : nullptr;
  }

  // Asks for data: call it to start, after each OnData(), and when either figure changes.
  // The reader can take `room` more bytes, and still holds `backlog` of those that it was given.
  // A socket delivers no more than `room`. A tunnel stream cannot refuse what it has given credit
  // for, so it withholds credit for `backlog`.
  virtual void Pace(std::size_t room, std::size_t backlog) = 0;

  // Returns how much a writer that can wait should write now. More is queued, never refused.
  [[nodiscard]] virtual std::size_t Room() = 0;
  // Returns the bytes that were written and not yet passed to the layer beneath.
  [[nodiscard]] std::size_t Backlog() const { return outgoing_.size(); }
  // Returns the memory that holds the backlog.
  [[nodiscard]] std::size_t Footprint() const { return outgoing_.footprint(); }
  // Returns the memory that the kernel held for it when that was last measured.
  [[nodiscard]] virtual std::size_t KernelFootprint() const = 0;
  // Returns the bytes that a reset would destroy: the backlog, and what the layer beneath holds.
  [[nodiscard]] virtual std::size_t Undelivered() const = 0;

  // Once the connection is broken, writes are discarded.
  virtual void Write(Bytes bytes) = 0;
  // To write without a copy, fill a prefix of Reserve()'s space and Commit() it.
  [[nodiscard]] MutableBytes Reserve(std::size_t min_bytes) { return outgoing_.Reserve(min_bytes); }
  void Commit(std::size_t bytes) {
    outgoing_.Commit(bytes);
    OnQueued();
  }

  // Ends this direction after the backlog. Nothing may be written afterwards.
  virtual void Finish() = 0;
  // Tells whether the end of the stream has been passed to the layer beneath.
  [[nodiscard]] virtual bool Finished() const = 0;
  // Makes dropping the handle a reset even after Finish().
  virtual void ResetOnRelease() = 0;

  // Returns the failure to report if the channel is given up before it has opened.
  [[nodiscard]] virtual Failure DescribeTimeout() const = 0;
  // Returns the delay of the TCP connection that carries it.
  [[nodiscard]] virtual PathDelay MeasureDelay() const = 0;
  [[nodiscard]] virtual Carrier carrier() const = 0;
  // Returns the socket that bytes may be spliced from and to, or null if they must be copied.
  [[nodiscard]] virtual Socket* SpliceEnd() = 0;

  // The rest moves the channel to another process: see Movable.
  // Cancels its operations and starts none until Thaw(). Those that win the race are reported, and
  // writes are queued. A channel that is failing cannot be frozen, and goes on to its end.
  virtual void Freeze() = 0;
  virtual void Thaw() = 0;
  // Tells whether it is frozen and has nothing more to report.
  [[nodiscard]] virtual bool Quiesced() const = 0;
  // Call it only when Quiesced(). The channel is unchanged, and may still be thawed.
  [[nodiscard]] virtual Result<ChannelState> Export(const StreamReferences& streams) = 0;
  // After this, dropping the handle of the frozen channel leaves its connection as it is.
  virtual void Disown() = 0;

 protected:
  friend Releaser;

  Channel() = default;
  virtual ~Channel() = default;

  virtual void Release() = 0;
  virtual void OnQueued() = 0;

  [[nodiscard]] Listener* listener() const { return listener_; }
  void ForgetListener() { listener_ = nullptr; }
  [[nodiscard]] ByteQueue& outgoing() { return outgoing_; }
  [[nodiscard]] const ByteQueue& outgoing() const { return outgoing_; }

 private:
  Listener* listener_ = nullptr;
  ByteQueue outgoing_;
};

}  // namespace culvert::io
