#include "base/error.h"

#include <system_error>

namespace culvert {

std::string ErrnoText(int code) { return std::generic_category().message(code); }

std::unexpected<Error> FailErrno(std::string_view action, int code) {
  return FailWith(action, Error{ErrnoText(code), code});
}

std::unexpected<Error> FailWith(std::string_view context, const Error& cause) {
  return std::unexpected(Error{fmt::format("{}: {}", context, cause.message), cause.code});
}

}  // namespace culvert
