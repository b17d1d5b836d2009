// Real workers and real handovers on a simulated network, driven from seeds.
//
// CULVERT_SIMULATION_SEEDS sets the number of seeds, and CULVERT_SIMULATION_FIRST_SEED the first.
// CULVERT_SIMULATION_LOG is a filter like RUST_LOG, which shows the proxies' logs.
#include "tests/simulation/simulation.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <set>
#include <string>

#include "base/log_filter.h"

namespace culvert::simulation {
namespace {

std::string Setting(const char* name, const char* otherwise) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? text : otherwise;
}

class Simulation : public testing::Test {
 protected:
  Simulation() {
    log::SetFilter(log::Filter::Parse(Setting("CULVERT_SIMULATION_LOG", "off"),
                                      log::Filter::BareWord::kMistake)
                       .value());
    // A failed check in the proxy aborts, and would not say which seed was running.
    std::ignore = std::signal(SIGABRT, [](int /*signal*/) {
      std::ignore = ::write(STDERR_FILENO, AbortNote().data(), AbortNote().size());
    });
  }

  static Outcome RunSeed(std::uint64_t seed) {
    AbortNote() = "aborted in seed " + std::to_string(seed) + "\n";
    return Simulate(seed);
  }

 private:
  static std::string& AbortNote() {
    static std::string note;
    return note;
  }
};

TEST_F(Simulation, ASeedRunsTheSameWhateverCameBefore) {
  const Outcome first = RunSeed(1);
  const Outcome second = RunSeed(2);
  EXPECT_NE(second.trace, first.trace);
  EXPECT_EQ(RunSeed(1), first);
  EXPECT_EQ(RunSeed(2), second);
}

TEST_F(Simulation, MeetsEachAwkwardCase) {
  std::set<std::string> unmet = {"a read is short",
                                 "a write is short",
                                 "a completion is delayed",
                                 "a result beats its cancellation",
                                 "a socket is reset",
                                 "a receive finds no buffer",
                                 "a socket is full",
                                 "HBONE succeeds",
                                 "service succeeds",
                                 "double HBONE succeeds",
                                 "passthrough succeeds",
                                 "plaintext succeeds",
                                 "an endpoint refuses",
                                 "a policy denies",
                                 "a tunnel breaks",
                                 "a fault cuts a connection",
                                 "a connection outlives a death",
                                 "both nodes upgrade at once",
                                 "a handover is tried again",
                                 "a group moves",
                                 "a group changes while on offer",
                                 "a socket is offered with unsent bytes",
                                 "a stream is offered with unsent bytes",
                                 "a half-closed socket is offered",
                                 "a widened stream is offered",
                                 "a nested tunnel is offered",
                                 "a retiring tunnel is offered",
                                 "half a record is offered",
                                 "the successor gives up before an offer",
                                 "a nonce is checked",
                                 "a tunnel's windows are compared",
                                 "a stream's windows are compared"};
  for (const std::string victim : {"the predecessor dies ", "the successor dies "}) {
    for (const char* stage : {"before an offer", "during an offer", "after a verdict",
                              "during a release", "after an adoption"}) {
      unmet.insert(victim + stage);
    }
  }
  for (std::uint64_t seed = 1; seed <= 1000 && !unmet.empty() && !HasFailure(); ++seed) {
    for (const auto& [event, count] : RunSeed(seed).coverage) unmet.erase(event);
  }
  EXPECT_EQ(unmet, std::set<std::string>());
}

// It stops at the first seed that fails. Each count becomes a property in GoogleTest's report.
TEST_F(Simulation, HandoversHarmNothingThatNoFaultTouched) {
  const std::uint64_t first = std::stoull(Setting("CULVERT_SIMULATION_FIRST_SEED", "1001"));
  const std::uint64_t count = std::stoull(Setting("CULVERT_SIMULATION_SEEDS", "50"));
  Coverage total;
  for (std::uint64_t i = 0; i < count && !HasFailure(); ++i) {
    const Coverage coverage = RunSeed(first + i).coverage;
    EXPECT_TRUE(coverage.contains("a handover begins")) << "seed " << first + i;
    for (const auto& [event, times] : coverage) total[event] += times;
  }
  for (const auto& [event, times] : total) RecordProperty(event, std::to_string(times));
}

}  // namespace
}  // namespace culvert::simulation
