// The caller's end of a lookup.
#pragma once

#include <utility>
#include <vector>

#include "dns/lookup.h"
#include "io/list.h"
#include "io/loop.h"

namespace culvert::dns {

// Complete() defers the callback, so its caller need not fear what the callback will destroy.
class PendingLookup : public Lookup, io::Task, public io::ListHook<PendingLookup> {
 public:
  PendingLookup(io::Loop& loop, Callback callback) : loop_(loop), callback_(std::move(callback)) {}

  // Call this at most once. Finding no address is a failure.
  void Complete(Result<std::vector<IpAddress>> result) {
    io::ListHook<PendingLookup>::unlink();
    result_ = result && result->empty() ? Fail("the name has no address") : std::move(result);
    loop_.Defer(*this);
  }

 private:
  void RunTask() final { std::exchange(callback_, nullptr)(std::move(result_)); }

  io::Loop& loop_;
  Callback callback_;
  Result<std::vector<IpAddress>> result_;
};

}  // namespace culvert::dns
