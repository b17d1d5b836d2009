// Notices that a burst of connections or of data is over, and gives back what it left on one
// worker.
#pragma once

#include <cstddef>
#include <functional>

#include "base/pinned.h"
#include "io/loop.h"

namespace culvert::proxy {

// Gives the kernel at once what the calling thread has freed, which would otherwise take seconds.
void ReturnFreeMemory();

class IdleTrimmer : Pinned {
 public:
  // `close_spares` runs from the loop, and closes what was opened only for the burst.
  IdleTrimmer(io::Loop& loop, std::function<void()> close_spares);

  // Call it whenever a connection or a tunnel ends, with how many are left.
  void Note(std::size_t flows);
  // Call it when queues have stopped changing. Connections that go idle leave caches behind too.
  void NoteSettled();

 private:
  io::Timer closing_;
  io::Timer flushing_;
  std::size_t high_water_ = 0;
};

}  // namespace culvert::proxy
