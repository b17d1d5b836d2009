// Preloaded into a proxy: its wall clock is 100 s behind while the lab's directory holds the file
// "clock-lags". libfaketime cannot do this, since it allocates and jemalloc reads the clock.
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec* now) {
  const int result = (int)syscall(SYS_clock_gettime, clock, now);
  if (clock == CLOCK_REALTIME && access("../clock-lags", F_OK) == 0) now->tv_sec -= 100;
  return result;
}

time_t time(time_t* out) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  if (out != NULL) *out = now.tv_sec;
  return now.tv_sec;
}
