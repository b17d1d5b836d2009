// A first-in, first-out queue of bytes that holds no memory while it is empty.
#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/bytes.h"
#include "base/pinned.h"
#include "base/shared_bytes.h"

namespace culvert::io {

// Queued bytes never move, so the kernel may send from the front while more are added.
class ByteQueue : Pinned {
 public:
  // Reserve() gives no more than this at once. It is room for four full TLS records.
  static constexpr std::size_t kMaxReserveBytes = 65 * kKiB;

  // Frees the blocks that the calling thread keeps for reuse.
  static void FreeSpareBlocks();

  ByteQueue() = default;
  ~ByteQueue() { Clear(); }

  [[nodiscard]] std::size_t size() const { return size_; }
  // Returns the capacity of the blocks that it holds, which can be far more than its size.
  [[nodiscard]] std::size_t footprint() const { return footprint_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

  void Append(Bytes bytes);
  void Append(const SharedBytes& bytes) {
    for (const SharedBytes::Run& run : bytes.runs()) Append(run.bytes);
  }
  // Queues the bytes without a copy. They must stay valid until Drop() or CopyBorrowed() is past
  // them.
  void Borrow(MutableBytes bytes);
  // Copies all bytes from the first borrowed one on. The kernel must not be sending them.
  void CopyBorrowed();
  // Returns at least `min_bytes` of contiguous space at the back. Commit() adds a prefix of it.
  [[nodiscard]] MutableBytes Reserve(std::size_t min_bytes);
  void Commit(std::size_t bytes);

  // Returns the first contiguous run, which is empty only if the queue is.
  [[nodiscard]] MutableBytes Front() const;
  // Describes the first runs in `runs`, and returns the part that it filled.
  [[nodiscard]] std::span<iovec> Gather(std::span<iovec> runs) const;
  // Returns what is queued now, without a copy. None of it may be borrowed.
  [[nodiscard]] SharedBytes Share() const;
  void Drop(std::size_t bytes);
  void Clear();

  struct Block;

 private:
  void Push(Block* block);
  void PopBlock();

  Block* head_ = nullptr;
  Block* tail_ = nullptr;
  // 32 bits are enough, because no window allows 4 GiB.
  std::uint32_t size_ = 0;
  std::uint32_t footprint_ = 0;
};

}  // namespace culvert::io
