// Messages to systemd, as sd_notify(3) sends them.
#pragma once

#include <string_view>

#include "base/error.h"

namespace culvert::app {

// Does nothing unless NOTIFY_SOCKET is set, to a path or, after "@", an abstract name.
[[nodiscard]] Result<> NotifyServiceManager(std::string_view message);

}  // namespace culvert::app
