// Preloaded into a proxy: a worker that enters a pod's namespace never comes back, once the lab's
// directory holds the file "workers-stick".
#define _GNU_SOURCE
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

int setns(int fd, int type) {
  while (gettid() != getpid() && access("../workers-stick", F_OK) == 0) pause();
  return (int)syscall(SYS_setns, fd, type);
}
