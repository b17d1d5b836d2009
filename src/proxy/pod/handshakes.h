// The tunnels that peers have begun to one pod on one worker, and have not finished setting up.
#pragma once

#include <cstddef>
#include <list>
#include <map>

#include "base/address.h"
#include "base/pinned.h"

namespace culvert::proxy {

class Flow;

class Handshakes : Pinned {
  using Counts = std::map<IpAddress, std::size_t>;

 public:
  // An entry keeps its flow on the list until the entry is destroyed.
  class Entry : Pinned {
   public:
    Entry(Handshakes& all, Flow& flow, const IpAddress& source);
    ~Entry();

   private:
    friend Handshakes;

    Handshakes& all_;
    Flow& flow_;
    Counts::iterator count_;
    std::list<Entry*>::iterator place_;
  };

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  // Returns the oldest handshake of the address that has the most, so that a flood evicts only its
  // own. There must be one.
  [[nodiscard]] Flow& EvictionCandidate() const;

 private:
  std::list<Entry*> entries_;  // The oldest first.
  Counts counts_;
};

}  // namespace culvert::proxy
