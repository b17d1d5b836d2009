#include "proxy/pod/handshakes.h"

#include <algorithm>

namespace culvert::proxy {

Handshakes::Entry::Entry(Handshakes& all, Flow& flow, const IpAddress& source)
    : all_(all),
      flow_(flow),
      count_(all.counts_.try_emplace(source).first),
      place_(all.entries_.insert(all.entries_.end(), this)) {
  ++count_->second;
}

Handshakes::Entry::~Entry() {
  all_.entries_.erase(place_);
  if (--count_->second == 0) all_.counts_.erase(count_);
}

Flow& Handshakes::EvictionCandidate() const {
  const auto from_same_address = [](const Entry* entry) { return entry->count_->second; };
  return (*std::ranges::max_element(entries_, {}, from_same_address))->flow_;
}

}  // namespace culvert::proxy
