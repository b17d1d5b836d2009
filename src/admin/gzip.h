#pragma once

#include <string>
#include <string_view>

#include "admin/http.h"

namespace culvert::admin {

// The same body in gzip's format, compressed a piece at a time.
[[nodiscard]] BodySource Gzipped(BodySource source);
[[nodiscard]] std::string Gzip(std::string_view bytes);

}  // namespace culvert::admin
