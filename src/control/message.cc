#include "control/message.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/check.h"
#include "base/jemalloc.h"

namespace culvert::control {

Message::Message(std::size_t capacity)
    : data_(std::make_unique_for_overwrite<char[]>(capacity)),  // NOLINT(*-avoid-c-arrays)
      capacity_(capacity) {}

Message::Message(std::string_view bytes) : Message(bytes.size()) { Append(bytes); }

void Message::Append(std::string_view bytes) {
  CULVERT_CHECK(bytes.size() <= capacity_ - size_);
  std::ranges::copy(bytes, data_.get() + size_);
  size_ += bytes.size();
}

void Message::Discard(std::size_t count) {
  CULVERT_CHECK(count <= size_);
  if (count < discarded_ + kReleaseStepBytes) return;
  // Only whole pages inside the buffer: those at its ends are shared with the allocator.
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  void* start = data_.get() + discarded_;
  std::size_t length = count - discarded_;
  CULVERT_CHECK(std::align(page, page, start, length) != nullptr);
  ::madvise(start, length - (length % page), MADV_DONTNEED);
  discarded_ = count - (length % page);
}

void Message::Wipe() { ::explicit_bzero(data_.get(), size_); }

void ReturnFreeMemory() {
  // The index 4096 stands for all arenas.
  if (!jemalloc::Run("arena.4096.purge")) static_cast<void>(::malloc_trim(0));
}

}  // namespace culvert::control
