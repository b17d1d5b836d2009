#include "tests/fuzz/target.h"

#include <google/protobuf/stubs/logging.h>

#include "base/log_filter.h"

namespace culvert::fuzz {
namespace {

std::map<std::string_view, Target>& Registered() {
  static std::map<std::string_view, Target> targets;
  return targets;
}

}  // namespace

Registration::Registration(std::string_view name, Target target) noexcept {
  CULVERT_CHECK(Registered().emplace(name, target).second);
}

const std::map<std::string_view, Target>& Targets() { return Registered(); }

void Run(Target target, Bytes input) {
  const google::protobuf::LogSilencer silence;
  log::SetFilter({});
  Input reader(input);
  target(reader);
}

}  // namespace culvert::fuzz
