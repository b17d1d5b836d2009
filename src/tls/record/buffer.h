// A buffer for one record, which holds memory only while it is in use.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/bytes.h"
#include "tls/record/record.h"

namespace culvert::tls {

class RecordBuffer {
 public:
  using Storage = std::array<std::uint8_t, kMaxRecordBytes>;

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] MutableBytes bytes() const {
    return storage_ ? MutableBytes(*storage_).first(size_) : MutableBytes();
  }

  // The bytes must fit.
  void Append(Bytes more);
  // Returns the free space, for the caller to fill. Commit() adds a prefix of it.
  [[nodiscard]] MutableBytes Spare();
  void Commit(std::size_t count) { size_ += count; }

  // Empties the buffer and frees its memory.
  void Release() {
    if (storage_) GiveBack();
  }

 private:
  void GiveBack();

  std::unique_ptr<Storage> storage_;
  std::size_t size_ = 0;
};

}  // namespace culvert::tls
