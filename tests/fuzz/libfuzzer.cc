// libFuzzer's entry points. One program holds every target: --target=NAME chooses.
#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <span>

#include "tests/fuzz/target.h"

namespace {

culvert::fuzz::Target chosen_target = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  for (const auto& [name, target] : culvert::fuzz::Targets()) {
    for (const char* argument : std::span(*arguments, static_cast<std::size_t>(*count))) {
      if (argument == fmt::format("--target={}", name)) chosen_target = target;
    }
  }
  if (chosen_target != nullptr) return 0;
  fmt::print(stderr, "--target=NAME must name a folder of tests/fuzz/corpus\n");
  std::_Exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  culvert::fuzz::Run(chosen_target, {data, size});
  return 0;
}
