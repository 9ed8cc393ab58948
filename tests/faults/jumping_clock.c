/* Preloaded, it moves the wall clock an hour ahead in one second and an hour back in the next. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    int status = (int)syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += now->tv_sec % 2 ? 3600 : -3600;
    return status;
}
