// TCP connections, descriptors and a clock in memory, which any number of simulated engines share.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/address.h"
#include "base/bytes.h"
#include "base/pinned.h"
#include "base/time.h"

namespace culvert::test {

// This identifies a simulated process.
using ProcessId = int;
inline constexpr ProcessId kNoProcess = 0;

// A socket, which any number of descriptors may refer to.
struct SimSocket {
  std::string inbox;  // The bytes that have been acknowledged and not read.
  std::size_t capacity = 64 * kKiB;
  Duration round_trip{};  // This is only reported. Nothing is delayed.
  int connect_error = 0;
  int error = 0;        // It is reported once.
  bool silent = false;  // Nothing gets through in either direction.
  bool fin_received = false;
  bool dead = false;            // A reset has arrived.
  bool reset_on_close = false;  // This is SO_LINGER with a time of zero.
  int descriptors = 0;
  SimSocket* peer = nullptr;
  SocketAddress local;
  SocketAddress destination;     // The address that was dialled, before any redirection.
  std::list<SimSocket*> queued;  // The connections that a listener has not accepted yet.
  // The process that made it or accepted it. A test may pass it on to another.
  ProcessId owner = kNoProcess;
  IpAddress host;  // The address of the network namespace that it is in.

  [[nodiscard]] bool closed() const { return descriptors == 0; }
  [[nodiscard]] bool Readable() const {
    return !inbox.empty() || fin_received || dead || !queued.empty();
  }
  [[nodiscard]] bool Writable() const {
    return dead || peer->closed() || peer->inbox.size() < peer->capacity;
  }
  // Returns what a receive gives when the inbox is empty: 0, or a negated errno.
  [[nodiscard]] int TakeEnd() { return fin_received ? 0 : -std::exchange(error, 0); }
};

// Its descriptors are numbers that no real descriptor has, and it never reuses one.
class SimNetwork : Pinned {
 public:
  struct Route {
    SimSocket* listener = nullptr;  // If it is null, the connection is refused.
    SocketAddress local;            // The address of the accepted socket.
  };
  using Router = std::function<Route(SimSocket& from, const SocketAddress& destination)>;

  // These count how often each awkward thing has happened.
  struct Counts {
    std::uint64_t short_reads = 0;
    std::uint64_t short_writes = 0;
    std::uint64_t delayed_completions = 0;  // Other completions may overtake these.
    std::uint64_t late_cancellations = 0;
    std::uint64_t resets = 0;
    std::uint64_t starved_receives = 0;
    std::uint64_t full_sockets = 0;
  };

  [[nodiscard]] static bool IsSimulated(int fd) { return fd >= kFirstFd; }

  void SetRouter(Router router) { router_ = std::move(router); }

  // Returns an unconnected socket, which can also serve as a listener.
  [[nodiscard]] int Open(ProcessId process, const SocketAddress& local = {});
  // Returns two consecutive descriptors.
  [[nodiscard]] std::pair<int, int> MakeConnection();
  // A refusal is left in the socket's `connect_error`.
  void Connect(int fd, const SocketAddress& destination);
  // The listener's queue must not be empty.
  [[nodiscard]] int Accept(int listener, ProcessId process);
  [[nodiscard]] int Duplicate(int fd, ProcessId process);
  // Returns how many bytes the peer took, or a negated errno.
  [[nodiscard]] int Send(int fd, Bytes bytes);
  void ShutdownWrite(int fd) { SendFin(SocketOf(fd)); }
  // Closing the last descriptor of a socket ends its connection.
  void Close(int fd);

  // Resets both ends, as a middlebox would.
  void Break(SimSocket& socket);
  // Closes the process's descriptors. Its code may go on running, but reaches only silent sockets.
  void Kill(ProcessId process);

  [[nodiscard]] SimSocket& SocketOf(int fd) { return *EntryOf(fd).socket; }
  [[nodiscard]] std::deque<SimSocket>& sockets() { return sockets_; }
  [[nodiscard]] std::size_t CountOpenDescriptors() const;
  [[nodiscard]] Counts& counts() { return counts_; }

  [[nodiscard]] Instant now() const { return now_; }
  void AdvanceTo(Instant time) { now_ = time; }

 private:
  static constexpr int kFirstFd = 1 << 24;

  struct Entry {
    SimSocket* socket;
    ProcessId process;
    bool open = true;
  };

  [[nodiscard]] Entry& EntryOf(int fd) {
    return entries_.at(static_cast<std::size_t>(fd - kFirstFd));
  }
  [[nodiscard]] int AddDescriptor(SimSocket& socket, ProcessId process);
  [[nodiscard]] SimSocket& AddSilentSocket();
  void Unreference(SimSocket& socket);
  void DeliverReset(SimSocket& socket);
  static void SendFin(SimSocket& socket);

  std::deque<SimSocket> sockets_;
  std::vector<Entry> entries_;
  std::set<ProcessId> killed_;
  Router router_;
  Counts counts_;
  Instant now_{std::chrono::hours(1)};
};

}  // namespace culvert::test
