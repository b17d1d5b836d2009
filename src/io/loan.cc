#include "io/loan.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "base/check.h"

namespace culvert::io {
namespace {

// Fewer bytes than this are cheaper to copy, and to send with the turn's other bytes.
constexpr std::size_t kLeastLentBytes = 8 * kKiB;

std::uintptr_t AddressOf(Bytes bytes) { return reinterpret_cast<std::uintptr_t>(bytes.data()); }

}  // namespace

void Loan::Begin(MutableBytes buffer) {
  CULVERT_CHECK(buffer_.empty());
  buffer_ = buffer;
}

MutableBytes Loan::Lend(Bytes bytes, Borrower& borrower) {
  if (bytes.size() < kLeastLentBytes || bytes.size() > buffer_.size()) return {};
  // Bytes that lie before the buffer wrap round to a huge offset.
  const std::size_t offset = AddressOf(bytes) - AddressOf(buffer_);
  if (offset > buffer_.size() - bytes.size()) return {};
  if (std::ranges::count(std::span(borrowers_).first(count_), &borrower) == 0) {
    if (count_ == borrowers_.size()) return {};
    borrowers_.at(count_++) = &borrower;
  }
  return buffer_.subspan(offset, bytes.size());
}

void Loan::End() {
  buffer_ = {};
  for (Borrower* borrower : std::span(borrowers_).first(std::exchange(count_, 0))) {
    borrower->OnLoanEnded();
  }
}

}  // namespace culvert::io
