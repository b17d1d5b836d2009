#include "io/byte_queue.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <utility>

#include "base/check.h"

namespace culvert::io {

// The header of one allocation; `capacity` bytes of storage follow it, unless they are borrowed.
struct ByteQueue::Block {
  Block* next = nullptr;
  std::uint8_t* borrowed = nullptr;
  std::size_t capacity = 0;
  std::size_t begin = 0;
  std::size_t end = 0;
  std::atomic<std::size_t> holders = 1;  // Its queue, and each Share() of it.

  // Tells whether the caller was the last. Only the queue adds holders.
  bool LetGo() { return holders.load(std::memory_order_acquire) == 1 || holders.fetch_sub(1) == 1; }
  MutableBytes storage() {
    return {borrowed != nullptr ? borrowed : reinterpret_cast<std::uint8_t*>(this + 1), capacity};
  }
  MutableBytes used() { return storage().first(end).subspan(begin); }
  MutableBytes spare() { return storage().subspan(end); }
};

namespace {

using Block = ByteQueue::Block;

constexpr std::size_t kSmallBlockBytes = 2 * kKiB;
// This is all that a slowed connection queues.
constexpr std::size_t kMediumBlockBytes = 16 * kKiB;

// A thread keeps this much of each block size for reuse. It keeps none under AddressSanitizer,
// which can then see a use after free.
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kCacheBytes = 0;
#else
constexpr std::size_t kCacheBytes = 2 * kMiB;
#endif

// The list is last in, first out, so the block that is handed out is the one most likely to be in
// the cache.
class BlockCache : Pinned {
 public:
  explicit BlockCache(std::size_t capacity) : capacity_(capacity) {}
  ~BlockCache() { Empty(); }

  void Empty() {
    while (free_ != nullptr) ::operator delete(Take());
  }

  Block* Take() {
    void* memory = free_;
    if (free_ == nullptr) {
      memory = ::operator new(sizeof(Block) + capacity_);
    } else {
      free_ = free_->next;
      cached_bytes_ -= capacity_;
    }
    return new (memory) Block{.capacity = capacity_};
  }

  void Give(Block* block) {
    if (cached_bytes_ + capacity_ > kCacheBytes) return ::operator delete(block);
    block->next = free_;
    free_ = block;
    cached_bytes_ += capacity_;
  }

 private:
  std::size_t capacity_;
  std::size_t cached_bytes_ = 0;
  Block* free_ = nullptr;
};

BlockCache& CacheFor(std::size_t bytes) {
  thread_local BlockCache small(kSmallBlockBytes);
  thread_local BlockCache medium(kMediumBlockBytes);
  thread_local BlockCache large(ByteQueue::kMaxReserveBytes);
  if (bytes <= kSmallBlockBytes) return small;
  return bytes <= kMediumBlockBytes ? medium : large;
}

void Free(Block* block) {
  if (block->borrowed != nullptr) return delete block;
  if (block->LetGo()) CacheFor(block->capacity).Give(block);
}

}  // namespace

void ByteQueue::FreeSpareBlocks() {
  for (const std::size_t size : {kSmallBlockBytes, kMediumBlockBytes, kMaxReserveBytes}) {
    CacheFor(size).Empty();
  }
}

void ByteQueue::Append(Bytes bytes) {
  while (!bytes.empty()) {
    const bool tail_has_room = tail_ != nullptr && !tail_->spare().empty();
    const MutableBytes space =
        Reserve(tail_has_room ? 1 : std::min(bytes.size(), kMaxReserveBytes));
    const std::size_t count = std::min(space.size(), bytes.size());
    std::memcpy(space.data(), bytes.data(), count);
    Commit(count);
    bytes = bytes.subspan(count);
  }
}

void ByteQueue::Borrow(MutableBytes bytes) {
  if (bytes.empty()) return;
  // Space that was reserved and never used would leave an empty run at the front.
  if (empty()) Clear();
  Push(new Block{.borrowed = bytes.data(), .capacity = bytes.size()});
  Commit(bytes.size());
}

void ByteQueue::CopyBorrowed() {
  Block* block = std::exchange(head_, nullptr);
  tail_ = nullptr;
  size_ = footprint_ = 0;
  for (; block != nullptr && block->borrowed == nullptr;
       block = std::exchange(block->next, nullptr)) {
    Push(block);
    size_ += static_cast<std::uint32_t>(block->used().size());
  }
  // Our own blocks after it are copied too: each may hold a single byte.
  while (block != nullptr) {
    Append(block->used());
    Free(std::exchange(block, block->next));
  }
}

MutableBytes ByteQueue::Reserve(std::size_t min_bytes) {
  CULVERT_CHECK(min_bytes <= kMaxReserveBytes);
  if (tail_ != nullptr && tail_->spare().size() >= min_bytes) return tail_->spare();
  if (empty()) Clear();  // This frees space that was reserved and never used.
  // A queue that has outgrown one block goes on in larger ones. What follows borrowed bytes
  // is usually a few bytes, up to the next borrowed run.
  const bool after_borrowed = tail_ != nullptr && tail_->borrowed != nullptr;
  Push(CacheFor(after_borrowed ? min_bytes : size_ + min_bytes).Take());
  return tail_->spare();
}

void ByteQueue::Commit(std::size_t bytes) {
  CULVERT_CHECK(tail_ != nullptr && bytes <= tail_->spare().size());
  tail_->end += bytes;
  size_ += static_cast<std::uint32_t>(bytes);
}

MutableBytes ByteQueue::Front() const { return head_ == nullptr ? MutableBytes() : head_->used(); }

std::span<iovec> ByteQueue::Gather(std::span<iovec> runs) const {
  std::size_t count = 0;
  for (Block* block = head_; block != nullptr && count < runs.size(); block = block->next) {
    runs[count++] = {.iov_base = block->used().data(), .iov_len = block->used().size()};
  }
  return runs.first(count);
}

SharedBytes ByteQueue::Share() const {
  const auto let_go = [](Block* block) {
    if (block->LetGo()) ::operator delete(block);
  };
  SharedBytes all;
  for (Block* block = head_; block != nullptr; block = block->next) {
    CULVERT_CHECK(block->borrowed == nullptr);
    ++block->holders;
    all.Append({std::shared_ptr<Block>(block, let_go), block->used()});
  }
  return all;
}

void ByteQueue::Drop(std::size_t bytes) {
  CULVERT_CHECK(bytes <= size_);
  size_ -= static_cast<std::uint32_t>(bytes);
  while (head_ != nullptr && bytes >= head_->used().size()) {
    bytes -= head_->used().size();
    PopBlock();
  }
  if (head_ != nullptr) head_->begin += bytes;
}

void ByteQueue::Clear() {
  while (head_ != nullptr) PopBlock();
  size_ = 0;
}

void ByteQueue::Push(Block* block) {
  (tail_ == nullptr ? head_ : tail_->next) = block;
  tail_ = block;
  CULVERT_CHECK(block->capacity <= UINT32_MAX - footprint_);
  footprint_ += static_cast<std::uint32_t>(block->capacity);
}

void ByteQueue::PopBlock() {
  Block* block = head_;
  head_ = block->next;
  if (head_ == nullptr) tail_ = nullptr;
  footprint_ -= static_cast<std::uint32_t>(block->capacity);
  Free(block);
}

}  // namespace culvert::io
