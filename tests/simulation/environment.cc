#include "tests/simulation/environment.h"

namespace culvert::simulation {
namespace {

test::SimNetwork*& CurrentNetwork() {
  static test::SimNetwork* network = nullptr;  // NOLINT(*-avoid-non-const-global-variables)
  return network;
}

}  // namespace

Environment::Environment(std::uint64_t seed) : random(seed) { CurrentNetwork() = &network; }

Environment::~Environment() { CurrentNetwork() = nullptr; }

// The linker sends the program's calls of close() here, so a UniqueFd can own a simulated socket.
// NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming)
extern "C" int __real_close(int fd);
extern "C" int __wrap_close(int fd) {
  if (!test::SimNetwork::IsSimulated(fd)) return __real_close(fd);
  CurrentNetwork()->Close(fd);
  return 0;
}
// NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming)

}  // namespace culvert::simulation
