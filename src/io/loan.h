// Zero-copy sends from a receive buffer.
#pragma once

#include <array>
#include <cstddef>

#include "base/bytes.h"
#include "base/pinned.h"

namespace culvert::io {

// A loan lends a receive buffer while its reader is handling it. Whoever is asked to send a part of
// it may queue that part without a copy, and must be done with it when the loan ends.
class Loan : Pinned {
 public:
  class Borrower {
   public:
    // Nothing may refer to the buffer afterwards.
    virtual void OnLoanEnded() = 0;

   protected:
    Borrower() = default;
    virtual ~Borrower() = default;
  };

  void Begin(MutableBytes buffer);
  // Returns `bytes` if they can be lent, and otherwise nothing. `borrower` must last until End().
  [[nodiscard]] MutableBytes Lend(Bytes bytes, Borrower& borrower);
  void End();

 private:
  MutableBytes buffer_;
  std::array<Borrower*, 16> borrowers_{};
  std::size_t count_ = 0;
};

}  // namespace culvert::io
