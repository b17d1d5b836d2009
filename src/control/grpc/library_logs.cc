#include "control/grpc/library_logs.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>

#include <mutex>
#include <string>

#include "base/log.h"

namespace culvert::control {
namespace {

void LogForGrpc(gpr_log_func_args* event) {
  const bool is_error = event->severity == GPR_LOG_SEVERITY_ERROR;
  log::At(is_error ? log::Level::kWarn : log::Level::kDebug, "grpc", "{}", event->message);
}

// Protobuf's errors are about bad input, which whoever parsed it reports once, with its name.
void LogForProtobuf(google::protobuf::LogLevel level, const char* /*file*/, int /*line*/,
                    const std::string& message) {
  const bool is_fatal = level == google::protobuf::LOGLEVEL_FATAL;
  log::At(is_fatal ? log::Level::kError : log::Level::kDebug, "protobuf", "{}", message);
}

}  // namespace

void RouteLibraryLogs() {
  static std::once_flag once;
  std::call_once(once, [] {
    gpr_set_log_function(LogForGrpc);
    google::protobuf::SetLogHandler(LogForProtobuf);
  });
}

}  // namespace culvert::control
