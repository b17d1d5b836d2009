// Finds a control-plane server's addresses, without letting a dead nameserver hold up its calls.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/address.h"
#include "base/error.h"
#include "control/scheduler.h"

namespace culvert::control {

// If a lookup takes longer than this, the name's last addresses are used in its place.
inline constexpr Duration kLookupGrace = std::chrono::seconds(1);

using LookupDone = std::move_only_function<void(Result<std::vector<IpAddress>>)>;

// Asks the system's resolver. All callers on `io` share one lookup for each name, and it goes on
// when they have given up, so that its answer serves the next. It never delays the process's exit.
[[nodiscard]] std::unique_ptr<Pending> LookUp(boost::asio::io_context& io, const std::string& host,
                                              LookupDone done);

}  // namespace culvert::control
