#pragma once

#include "admin/http/message.h"

namespace culvert::admin {

// Returns the same body in gzip's format, compressed a piece at a time.
[[nodiscard]] BodySource Gzipped(BodySource source);

}  // namespace culvert::admin
