// Keeps io_uring's completions, in order for each descriptor, until that one's turn has come.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "io/engine.h"

namespace culvert::io {

struct Completion {
  Op op;
  int result;
  std::uint32_t flags;
};

class CompletionStore {
 public:
  // Names one descriptor's completions. It starts as kNone.
  using Chain = std::uint32_t;
  static constexpr Chain kNone = 0;

  // A chain is short, since a descriptor has few requests in flight.
  void Append(Chain& chain, const Completion& completion) {
    Chain added = free_;
    if (added == kNone) {
      added = static_cast<Chain>(links_.size());
      links_.emplace_back();
    }
    free_ = std::exchange(links_[added], {completion, kNone}).next;
    Chain* end = &chain;
    while (*end != kNone) end = &links_[*end].next;
    *end = added;
  }

  // Removes the oldest from a chain that is not kNone.
  [[nodiscard]] Completion Pop(Chain& chain) {
    Link& link = links_[chain];
    const Chain popped = std::exchange(chain, link.next);
    link.next = std::exchange(free_, popped);
    return link.completion;
  }

 private:
  struct Link {
    Completion completion{};
    Chain next = kNone;
  };

  std::vector<Link> links_ = std::vector<Link>(1);  // The first is never used.
  Chain free_ = kNone;
};

}  // namespace culvert::io
