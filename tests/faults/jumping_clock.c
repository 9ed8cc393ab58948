/* Preloaded, it moves the wall clock an hour ahead in one second and an hour back in the next. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    int status = (int)syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += now->tv_sec % 2 ? 3600 : -3600;
    return status;
}

/* The kernel's clock has not moved, so a deadline must move back, or no timed wait would work. */
int sem_timedwait(sem_t *semaphore, const struct timespec *deadline) {
    struct timespec now, real = *deadline;
    syscall(SYS_clock_gettime, CLOCK_REALTIME, &now);
    real.tv_sec += real.tv_sec > now.tv_sec ? -3600 : 3600;
    return ((typeof(sem_timedwait) *)dlsym(RTLD_NEXT, "sem_timedwait"))(semaphore, &real);
}
