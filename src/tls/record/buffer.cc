#include "tls/record/buffer.h"

#include <cstring>
#include <utility>

#include "base/check.h"

namespace culvert::tls {
namespace {

// Every flush of a small write takes a buffer and gives it back, so each thread keeps one.
std::unique_ptr<RecordBuffer::Storage>& SpareStorage() {
  thread_local std::unique_ptr<RecordBuffer::Storage> spare;
  return spare;
}

}  // namespace

void RecordBuffer::Append(Bytes more) {
  if (more.empty()) return;
  const MutableBytes space = Spare();
  CULVERT_CHECK(more.size() <= space.size());
  // GCC 12 turns std::ranges::copy into a loop over single bytes here.
  std::memcpy(space.data(), more.data(), more.size());
  size_ += more.size();
}

MutableBytes RecordBuffer::Spare() {
  if (!storage_) storage_ = std::move(SpareStorage());
  if (!storage_) storage_ = std::make_unique_for_overwrite<Storage>();
  return MutableBytes(*storage_).subspan(size_);
}

void RecordBuffer::GiveBack() {
  SpareStorage() = std::move(storage_);
  size_ = 0;
}

}  // namespace culvert::tls
