/* Starts a source, flushes it from a thread of our own, and stops it. The probe calls these. */
#include "shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

constexpr int64_t FLUSH_PERIOD = SECOND / 5;
constexpr int64_t LINGER_PERIOD = SECOND / 50;
constexpr int64_t MAX_LINGER = 30 * SECOND; /* at exit, for a device that is still at work */
constexpr int64_t STOP_TIMEOUT = 3 * SECOND; /* for a library that does not answer */
constexpr int64_t CLOCK_SLACK = 600 * SECOND;

bool collecting;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static const struct source *source;
static pthread_t flusher;
static sem_t stop_asked, stop_answered;
static bool running, linger, stopped, reusable;
static int64_t started_at;

void lock() { pthread_mutex_lock(&mutex); }
void unlock() { pthread_mutex_unlock(&mutex); }

/* Until MSPTI has set its clock, it passes on raw counter values. */
struct clock_range plausible_times() {
    int64_t now = clock_ns(CLOCK_REALTIME), age = clock_ns(CLOCK_MONOTONIC) - started_at;
    return (struct clock_range){(uint64_t)(now - age - CLOCK_SLACK), (uint64_t)(now + CLOCK_SLACK)};
}

void write_progress(int64_t time) {
    write_losses();
    ring_write(FRAME_PROGRESS, &time, sizeof time, nullptr, 0);
}

const char *problem(const char *format, ...) {
    static char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return text;
}

const char *bind_function(void *library, const char *name, void *pointer) {
    void *function = dlsym(library, name);
    memcpy(pointer, &function, sizeof function);
    return function ? nullptr : problem("it is too old: it has no %s", name);
}

static bool wait_for(sem_t *semaphore, int64_t timeout) {
    int64_t end = clock_ns(CLOCK_REALTIME) + timeout;
    struct timespec deadline = {end / SECOND, end % SECOND};
    while (sem_timedwait(semaphore, &deadline))
        if (errno != EINTR) return false;
    return true;
}

static void finish() {
    lock();
    write_progress(STOPPED);
    collecting = false;
    stopped = true;
    unlock();
}

static void *flush_until_stopped(void *unused) {
    while (!wait_for(&stop_asked, FLUSH_PERIOD)) source->flush();
    int64_t deadline = clock_ns(CLOCK_MONOTONIC) + MAX_LINGER;
    while (linger && source->flush() && clock_ns(CLOCK_MONOTONIC) < deadline) {
        sem_post(&stop_answered);
        nanosleep(&(struct timespec){.tv_nsec = LINGER_PERIOD}, nullptr);
    }
    source->stop();
    finish();
    sem_post(&stop_answered);
    return unused;
}

/* With `exiting`, work that the device is still doing is waited for. False if the library hung. */
EXPORT bool otel_ascend_stop(bool exiting) {
    lock();
    bool was_running = running;
    running = false;
    unlock();
    if (!was_running) return true;
    linger = exiting;
    sem_post(&stop_asked);
    while (wait_for(&stop_answered, STOP_TIMEOUT)) {
        lock();
        bool done = stopped;
        unlock();
        if (!done) continue;
        bool joined = pthread_join(flusher, nullptr) == 0;
        lock();
        reusable = joined && source == &mspti_source; /* libprofapi has no way to unregister */
        unlock();
        return joined;
    }
    finish();
    return false;
}

static void stop_before_destructors() { otel_ascend_stop(false); }

static const char *start_threads(void *library) {
    /* Threads inherit the mask, and neither ours nor the library's may take the job's signals. */
    sigset_t all, before;
    sigfillset(&all);
    const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    for (size_t i = 0; i < COUNT(faults); i++) sigdelset(&all, faults[i]);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    sem_init(&stop_asked, 0, 0);
    sem_init(&stop_answered, 0, 0);
    const char *failure = source->start(library);
    if (!failure && pthread_create(&flusher, nullptr, flush_until_stopped, nullptr)) {
        source->stop();
        failure = "no thread could be started";
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return failure;
}

/* `mode` is "kernels" or "launches". Gives nullptr, or why the library cannot be used. */
EXPORT const char *otel_ascend_start(const char *mode, const char *path) {
    lock();
    const struct source *wanted = strcmp(mode, "kernels") ? &profapi_source : &mspti_source;
    bool used = source && !(reusable && source == wanted);
    bool ready = !used && ring_open(false) != RING_FAILED;
    if (ready) {
        source = wanted;
        stopped = reusable = false;
        started_at = clock_ns(CLOCK_MONOTONIC);
        collecting = true;
        write_progress(0);
    }
    unlock();
    if (!ready) return used ? "this process or its parent has used it" : "shared memory is full";
    void *library = dlopen(path, RTLD_LAZY);
    const char *failure = library ? start_threads(library) : problem("%s", dlerror());
    if (failure) {
        finish();
        return failure;
    }
    pthread_setname_np(flusher, "otel-ascend");
    atexit(stop_before_destructors);
    lock();
    running = true;
    unlock();
    return nullptr;
}

static void exit_now(int status, void *unused) {
    (void)unused;
    fflush(nullptr);
    _exit(status);
}

static void enter_child() {
    /* MSPTI's destructors would wait for ever on threads that the child does not have. */
    if (source == &mspti_source) on_exit(exit_now, nullptr);
    collecting = running = reusable = false;
    ring_forget();
    unlock();
}

__attribute__((constructor)) static void prepare_for_forks() {
    pthread_atfork(lock, unlock, enter_child);
}
