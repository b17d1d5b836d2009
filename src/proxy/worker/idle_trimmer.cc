#include "proxy/worker/idle_trimmer.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/jemalloc.h"
#include "io/byte_queue.h"

namespace culvert::proxy {
namespace {

// A burst is over when half of it has gone, and no fewer flows than this.
constexpr std::size_t kMinDrop = 256;
// One delay lets the rest of the burst end, and a second lets the spare tunnels close at both ends.
constexpr Duration kTrimDelay = std::chrono::seconds(2);

// An idle thread never ages its caches, and each freed object keeps a whole slab resident.
void FlushCaches() {
  io::ByteQueue::FreeSpareBlocks();
  static_cast<void>(jemalloc::Run("thread.tcache.flush"));
}

}  // namespace

void ReturnFreeMemory() {
  FlushCaches();
  static_cast<void>(jemalloc::Run("arena.4096.purge"));  // That number means all arenas.
}

IdleTrimmer::IdleTrimmer(io::Loop& loop, std::function<void()> close_spares)
    : closing_(loop, std::move(close_spares)), flushing_(loop, FlushCaches) {}

void IdleTrimmer::Note(std::size_t flows) {
  high_water_ = std::max(high_water_, flows);
  if (high_water_ - flows < std::max(flows, kMinDrop)) return;
  high_water_ = flows;
  closing_.Start(kTrimDelay);
  flushing_.Start(2 * kTrimDelay);
}

void IdleTrimmer::NoteSettled() {
  if (!flushing_.running()) flushing_.Start(kTrimDelay);
}

}  // namespace culvert::proxy
