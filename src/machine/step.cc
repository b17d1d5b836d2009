#include "machine/step.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iterator>

namespace culvert::machine {
namespace {

Result<> RunStep(Step step) {
  std::vector<char*> argv;
  std::ranges::transform(step.command, std::back_inserter(argv), [](auto& s) { return s.data(); });
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  if (step.may_fail) {
    ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  }
  pid_t child = 0;
  const int code = ::posix_spawnp(&child, argv.front(), &actions, nullptr, argv.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (code != 0 && step.may_fail) return {};
  if (code != 0) return FailErrno(fmt::format("cannot run {}", argv.front()), code);

  int status = 0;
  if (::waitpid(child, &status, 0) < 0) return FailErrno("waitpid", errno);
  if (status == 0 || step.may_fail) return {};
  return Fail(
      "{} failed, as it says above. It needs CAP_NET_ADMIN, and the kernel modules that "
      "docs/machines.md lists",
      argv.front());
}

}  // namespace

Result<> RunSteps(const std::vector<Step>& steps) {
  Result<> outcome;
  for (const Step& step : steps) {
    const Result<> ran = RunStep(step);
    if (outcome) outcome = ran;
  }
  return outcome;
}

}  // namespace culvert::machine
