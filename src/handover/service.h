// A process's part in handovers, from its start to its end.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/pinned.h"
#include "handover/context.h"
#include "handover/directory.h"

namespace culvert::handover {

// Returns what each other process in `directory` lends, the newest first. It blocks for at most the
// reply timeout at each step, and logs each process that fails.
[[nodiscard]] std::vector<Pods> Borrow(const SocketDirectory& directory, const Hello& identity,
                                       Purpose purpose, const std::string& own_name = {});

// Exchanges run on threads of their own, so that a busy control thread keeps no connection frozen.
// Only the control thread may call it. All that `context` refers to must outlive it.
class Service : Pinned {
 public:
  Service(Context context, SocketDirectory directory)
      : context_(std::move(context)), directory_(std::move(directory)) {}
  ~Service();

  // Lets other processes find us, and only then borrows their pods: one that leaves from then on
  // knows that it is not alone.
  [[nodiscard]] std::vector<Pods> Join();
  // Takes nothing more, and hands everything over to whoever is there or comes later.
  void Leave();

 private:
  struct PeerThread {
    std::atomic<bool> finished = false;
    std::jthread thread;
  };

  void AcceptPeers(const std::stop_token& stop);
  void RunPeer(UnixTransport transport, const std::stop_token& stop);
  [[nodiscard]] Result<> Serve(const Transport& transport, const std::stop_token& stop);
  void SeekSuccessor(const std::stop_token& stop);
  void StopAccepting();

  Context context_;
  SocketDirectory directory_;
  std::unique_ptr<HandoverListener> listener_;
  std::jthread accept_thread_;
  std::jthread predecessor_thread_;
};

}  // namespace culvert::handover
