// The body of /explain: what would become of a connection, and why.
#pragma once

#include <string>
#include <string_view>

#include "admin/views/machine_state.h"
#include "base/error.h"
#include "mesh/settings.h"
#include "mesh/snapshot.h"

namespace culvert::admin {

// `from` is "namespace/pod" or an IP address, and `to` is "ip:port". The answer is JSON, made by
// the functions that route and authorize real connections. Only a bad question is an error.
[[nodiscard]] Result<std::string> Explain(const mesh::Snapshot& mesh,
                                          const mesh::Settings& settings, std::string_view from,
                                          std::string_view to,
                                          const Circumstances& circumstances = {});

}  // namespace culvert::admin
