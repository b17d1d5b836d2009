// Counts one pod's flows on one worker by the address that made them. The pod is one such caller.
#pragma once

#include <cstddef>
#include <map>

#include "base/address.h"
#include "base/pinned.h"

namespace culvert::proxy {

class Callers : Pinned {
  using Counts = std::map<IpAddress, std::size_t>;

 public:
  // It counts one flow for as long as it lives.
  class Entry : Pinned {
   public:
    Entry(Callers& all, const IpAddress& caller)
        : all_(all), count_(all.counts_.try_emplace(caller).first) {
      ++count_->second;
      ++all_.total_;
    }
    ~Entry() {
      --all_.total_;
      if (--count_->second == 0) all_.counts_.erase(count_);
    }

   private:
    Callers& all_;
    Counts::iterator count_;
  };

  // Tells whether the address has more flows than all others together.
  [[nodiscard]] bool HasMost(const IpAddress& caller) const {
    const auto found = counts_.find(caller);
    return found != counts_.end() && 2 * found->second > total_;
  }

 private:
  Counts counts_;
  std::size_t total_ = 0;
};

}  // namespace culvert::proxy
