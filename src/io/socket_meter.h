// Measures the memory that the kernel holds for a group of sockets, so that it can be charged.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.h"
#include "base/pinned.h"
#include "base/time.h"
#include "io/list.h"
#include "io/loop.h"

namespace culvert::io {

// The kernel has no event for this, and asking costs a system call. So it asks only about sockets
// that have moved data, that hold some, or that are not being read. An idle socket costs nothing.
class SocketMeter : Pinned {
 public:
  // No call on the account may use a socket.
  class Account {
   public:
    // Reports a change in what one socket holds.
    virtual void OnSocketMemory(std::size_t before, std::size_t after) = 0;
    // Buffers that fill in milliseconds cannot wait to be measured, so they are reserved first.
    [[nodiscard]] virtual bool ReserveBuffers(std::size_t bytes) = 0;
    virtual void ReturnBuffers(std::size_t bytes) = 0;
    // Returns how far the kernel may grow one socket's receive buffer now.
    [[nodiscard]] virtual std::size_t ReceiveBufferAllowance() const = 0;
    // Returns how many unsent bytes the kernel may queue for one socket now.
    [[nodiscard]] virtual std::size_t UnsentAllowance() const = 0;
    [[nodiscard]] virtual bool slowed() const = 0;

   protected:
    Account() = default;
    virtual ~Account() = default;
  };

  class Subject : public ListHook<Subject> {
   public:
    [[nodiscard]] virtual std::size_t MeasureMemory() const = 0;
    // Tells whether its peer can fill it with no event.
    [[nodiscard]] virtual bool Paused() const = 0;
    [[nodiscard]] std::size_t metered_bytes() const { return metered_bytes_; }

   protected:
    Subject() = default;
    virtual ~Subject() = default;

   private:
    friend SocketMeter;
    std::uint32_t metered_bytes_ = 0;
    std::uint16_t unmetered_bytes_ = 0;  // What it has moved since it was measured.
    bool changing_ = false;
  };

  // A socket is measured `period` after it has changed, and then less often while it stays the
  // same.
  SocketMeter(Loop& loop, Account& account, Duration period);

  [[nodiscard]] Account& account() const { return account_; }

  // Has the subject measured soon.
  void Note(Subject& subject);
  void NoteMoved(Subject& subject, std::size_t bytes) {
    if (subject.unmetered_bytes_ + bytes >= kUnmeteredBytes) return Note(subject);
    subject.unmetered_bytes_ += static_cast<std::uint16_t>(bytes);
  }
  // Call it before the subject's socket closes.
  void Forget(Subject& subject);

 private:
  static constexpr std::size_t kUnmeteredBytes = 8 * kKiB;

  void Sweep();
  void Measure(Subject& subject);

  Loop& loop_;
  Account& account_;
  Duration period_;
  Timer timer_;
  Instant steady_due_;
  List<Subject> changing_;
  List<Subject> steady_;
  List<Subject> due_;
  bool sweeps_soon_ = false;  // The timer expires within a period.
};

}  // namespace culvert::io
