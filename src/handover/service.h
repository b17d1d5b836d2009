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

// What each other process at `venue` lends, the newest first. It blocks, for the answer time at
// each step at most, and logs whoever fails.
[[nodiscard]] std::vector<Pods> Borrow(const SocketDirectory& venue, const Hello& identity,
                                       Purpose purpose, const std::string& own_name = {});

// Exchanges run on threads of their own, so that a busy control thread keeps no connection frozen.
// For the control thread. All that `context` refers to must outlive it.
class Service : Pinned {
 public:
  Service(Context context, SocketDirectory venue)
      : context_(std::move(context)), venue_(std::move(venue)) {}
  ~Service();

  // Lets other processes find us, and only then borrows their pods: one that leaves from then on
  // knows that it is not alone.
  [[nodiscard]] std::vector<Pods> Join();
  // Takes nothing more, and hands everything over to whoever is there or comes later.
  void Leave();

 private:
  struct Visit {
    std::atomic<bool> over = false;
    std::jthread thread;
  };

  void AnswerDoor(const std::stop_token& stop);
  void Receive(Link link, const std::stop_token& stop);
  [[nodiscard]] Result<> Serve(const Link& link, const std::stop_token& stop);
  void SeekSuccessor(const std::stop_token& stop);
  void CloseDoor();

  Context context_;
  SocketDirectory venue_;
  std::unique_ptr<HandoverListener> doorway_;
  std::jthread doorkeeper_;
  std::jthread leaver_;
};

}  // namespace culvert::handover
