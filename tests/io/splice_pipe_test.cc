#include "io/splice_pipe.h"

#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/time.h>

#include <array>
#include <csignal>
#include <utility>

namespace culvert::io {
namespace {

std::pair<UniqueFd, UniqueFd> LocalPair() {
  std::array<int, 2> ends{};
  EXPECT_EQ(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

// The signal's handler restarts no call, like that of SIGTERM.
class SignalStorm : Pinned {
 public:
  SignalStorm() {
    struct sigaction action{};
    action.sa_handler = [](int /*signal*/) {};
    ::sigaction(SIGALRM, &action, &earlier_);
    const itimerval often{{.tv_usec = 200}, {.tv_usec = 200}};
    ::setitimer(ITIMER_REAL, &often, nullptr);
  }
  ~SignalStorm() {
    const itimerval never{};
    ::setitimer(ITIMER_REAL, &never, nullptr);
    ::sigaction(SIGALRM, &earlier_, nullptr);
  }

 private:
  struct sigaction earlier_{};
};

TEST(SplicePipe, ASignalFailsNeitherSide) {
  const auto [writer, from] = LocalPair();
  const auto [to, reader] = LocalPair();
  SplicePipe pipe;
  ByteQueue overflow;
  const SignalStorm storm;

  for (int i = 0; i < 20'000; ++i) {
    char byte = 'x';
    ASSERT_EQ(::send(writer.get(), &byte, 1, 0), 1);
    const Forwarded outcome = pipe.Forward(from.get(), to.get(), 1, overflow);
    ASSERT_EQ(outcome.received, 1);
    ASSERT_EQ(outcome.send_error, 0);
    ASSERT_EQ(::recv(reader.get(), &byte, 1, 0), 1);
  }
}

}  // namespace
}  // namespace culvert::io
