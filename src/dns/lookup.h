// The handle of a name resolution in progress.
#pragma once

#include <functional>
#include <vector>

#include "base/address.h"
#include "base/error.h"
#include "base/pinned.h"

namespace culvert::dns {

// Destroying a lookup cancels it.
class Lookup : Pinned {
 public:
  // The callback runs once, from the loop, within Options::query_timeout, and may destroy the
  // lookup. A success has at least one address.
  using Callback = std::move_only_function<void(Result<std::vector<IpAddress>>)>;

  virtual ~Lookup() = default;
};

}  // namespace culvert::dns
