/* Subscribes to MSPTI and lends it buffers. */
#include "shim.h"

#include <stdlib.h>

#include "mspti_abi.h"

enum { BUFFER_SIZE = 2 << 20 }; /* MSPTI logs a warning for less */
constexpr int64_t LAUNCH_WAIT = SECOND; /* for the record of a kernel's launch */
constexpr int64_t BUFFER_WAIT = 5 * SECOND; /* for a buffer that later ones have overtaken */

static struct {
    int (*subscribe)(void **subscriber, void *callback, void *data);
    int (*unsubscribe)(void *subscriber);
    int (*register_callbacks)(request_function *, complete_function *);
    int (*enable)(int kind);
    int (*disable)(int kind);
    int (*flush_all)(uint32_t ignored);
} mspti;
static void *subscriber;
static int enabled[4];
static size_t enabled_count;

static struct {
    uint8_t *bytes;
    uint64_t turn; /* 0 while it is with us */
} buffers[128];
static uint64_t turns, newest_returned, returned_at_last_flush;
static int64_t in_order_at, heard_at;

/* Refusing a buffer would cost the job a thread for each record. This one is never read. */
static uint8_t scratch[BUFFER_SIZE];

static void request(uint8_t **buffer, size_t *size, size_t *max_records) {
    *buffer = scratch;
    *size = BUFFER_SIZE;
    *max_records = 0;
    lock();
    size_t i = 0;
    while (i < COUNT(buffers) && buffers[i].turn) i++;
    if (i < COUNT(buffers) && (buffers[i].bytes || (buffers[i].bytes = malloc(BUFFER_SIZE)))) {
        buffers[i].turn = ++turns;
        *buffer = buffers[i].bytes;
    }
    unlock();
}

static void complete(uint8_t *buffer, size_t size, size_t valid) {
    lock();
    if (collecting && buffer == scratch)
        lose(UNREADABLE_BUFFERS, valid > 0);
    else if (collecting && buffer)
        read_records(buffer, valid < size ? valid : size);
    for (size_t i = 0; buffer && i < COUNT(buffers); i++) {
        if (buffers[i].bytes != buffer) continue;
        if (valid && buffers[i].turn > newest_returned) newest_returned = buffers[i].turn;
        buffers[i].turn = 0;
    }
    unlock();
}

static bool buffer_overdue() {
    for (size_t i = 0; i < COUNT(buffers); i++)
        if (buffers[i].turn && buffers[i].turn < newest_returned) return true;
    return false;
}

static bool flush() {
    int64_t began = clock_ns(CLOCK_REALTIME);
    mspti.flush_all(1); /* MSPTI's own timer never hands over a buffer that is not full */
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    lock();
    if (!buffer_overdue()) in_order_at = now;
    if (in_order_at == now || now - in_order_at > BUFFER_WAIT) {
        write_kernels(now - LAUNCH_WAIT);
        write_progress(launches_finished_until(began));
    }
    if (returned_at_last_flush != newest_returned) heard_at = now;
    returned_at_last_flush = newest_returned;
    bool at_work = now - heard_at < SECOND && launches_may_run();
    unlock();
    return at_work;
}

static void stop() {
    while (enabled_count) mspti.disable(enabled[--enabled_count]); /* drains the device's log */
    mspti.flush_all(1);
    mspti.unsubscribe(subscriber);
    lock();
    write_kernels(INT64_MAX);
    lose(UNFINISHED_KERNELS, launches_running());
    forget_launches();
    unlock();
}

static int enable(int kind) {
    int result = mspti.enable(kind);
    if (result == MSPTI_OK) enabled[enabled_count++] = kind;
    return result;
}

static const char *start(void *library) {
    const char *missing;
    if ((missing = bind_function(library, "msptiSubscribe", &mspti.subscribe)) ||
        (missing = bind_function(library, "msptiUnsubscribe", &mspti.unsubscribe)) ||
        (missing = bind_function(library, "msptiActivityEnable", &mspti.enable)) ||
        (missing = bind_function(library, "msptiActivityDisable", &mspti.disable)) ||
        (missing = bind_function(library, "msptiActivityFlushAll", &mspti.flush_all)) ||
        (missing = bind_function(library, "msptiActivityRegisterCallbacks",
                                 &mspti.register_callbacks)))
        return missing;
    int result = mspti.subscribe(&subscriber, nullptr, nullptr);
    if (result == MSPTI_SECOND_SUBSCRIBER) return "another profiler in the job is using it";
    if (result == MSPTI_OK) {
        in_order_at = clock_ns(CLOCK_MONOTONIC);
        result = mspti.register_callbacks(request, complete);
        if (result == MSPTI_OK) enable(KIND_API);
        if (result == MSPTI_OK) result = enable(KIND_KERNEL);
        if (result != MSPTI_OK) stop();
    }
    if (result == MSPTI_NEEDS_PRELOAD) return "it must be in LD_PRELOAD";
    if (result != MSPTI_OK) return problem("it refused to start, with error %d", result);
    if (enable(KIND_COMMUNICATION) != MSPTI_OK) enable(KIND_HCCL); /* up to CANN 8.5 */
    enable(KIND_MARKER);
    return nullptr;
}

const struct source mspti_source = {start, flush, stop};
