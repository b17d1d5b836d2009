#pragma once

#include <csignal>
#include <initializer_list>

namespace culvert {

// Blocks or unblocks signals for the calling thread, as `how` says. Safe in a signal handler.
inline void MaskSignals(int how, std::initializer_list<int> numbers) {
  sigset_t signals{};
  ::sigemptyset(&signals);
  for (const int number : numbers) ::sigaddset(&signals, number);
  ::pthread_sigmask(how, &signals, nullptr);
}

}  // namespace culvert
